// Rewriting activations that the GEMM kernels cannot read as they lie.
#pragma once

#include "core/matrix.h"

namespace mixgemm {

struct Preparation {
  Matrix x;  // [m][k], of any floating-point type
  int m, k;
  const int32_t* columns;  // [width]: the column of x to take, or -1 for zero; may be null
  int width;               // a multiple of 8
  uint32_t* pairs;         // out, 16-bit [m][width]: x's own type, or float16 if that is wider
  float* row_scales;       // out, [m], if x is wider than 16 bits
};

}  // namespace mixgemm
