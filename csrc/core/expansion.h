// Rows of a packed weight, expanded to floating point.
#pragma once

#include "core/layout.h"
#include "core/matrix.h"

namespace mixgemm {

struct WeightExpansion {
  PackedWeight weight;
  const int32_t* columns;  // the plain column behind each packed one; null if they are the same
  int first_row, rows, k;
  Matrix out;  // [rows][k]: float16, bfloat16 or float32

  // The launcher fills in the rest.
  bool wide_stores = false;  // whether out's rows are contiguous and 16-byte aligned
  int first_pair = 0;
  Divisor column_blocks = 1;
  Divisor group_size = 1;
  uint32_t record_bytes = 0;
  uint64_t strip_record_bytes = 0;
};

}  // namespace mixgemm
