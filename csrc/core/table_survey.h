// What the host must know about a weight's [n][groups] tables before it can choose their records.
#pragma once

#include "core/matrix.h"

namespace mixgemm {

// Each is 0 until some entry makes it 1. weights/packing.py has the same fields.
struct TableFindings {
  int32_t unusual_zero;    // not the default zero point
  int32_t non_code_zero;   // 2^bits or more
  int32_t non_byte_zero;   // not a whole number from 0 to 255
  int32_t large_scale;     // 2 or more in magnitude
  int32_t unshared_scale;  // differs among the eight lower, or upper, channels of a strip
  int32_t global_scale;    // other than 1
};

struct TableSurvey {
  Matrix scales, zeros, global_scale;
  int n, groups, bits, default_zero;
  TableFindings* findings;
};

}  // namespace mixgemm
