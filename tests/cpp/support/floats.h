// Floating-point types by their definition, sharing no code with the GPU or the emulator.
#pragma once

#include "core/types.h"

namespace mixgemm::test {

// For float16, bfloat16 and float32. Rounds to nearest even; `value` is no NaN.
uint32_t encode(double value, Scalar type);
double decode(uint32_t bits, Scalar type);

inline double rounded(double value, Scalar type) { return decode(encode(value, type), type); }

// The most that rounding changes a normal number by, relative to it.
double unit_roundoff(Scalar type);

// One element in memory. A store also takes int8 and uint8.
void store(uint8_t* to, double value, Scalar type);
double load(const uint8_t* from, Scalar type);

}  // namespace mixgemm::test
