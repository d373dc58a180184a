// Exact conversions of the floats of 8 bits and fewer, one value at a time.
#pragma once

#include "arch/fp8.cuh"
#include "core/layout.h"

namespace mixgemm {

// The code's fields become the sign and the low exponent bits of a float32, whose subnormals then
// match the code's. Multiplying by a power of two mends the bias.
__device__ inline float float_code_value(uint32_t code, CodeType type) {
  const bool fp4 = type == CodeType::kE2m1;
  const int magnitude_bits = fp4 ? 3 : 7, mantissa_bits = fp4 ? 1 : 3;
  const uint32_t sign = code >> magnitude_bits << 31;
  const uint32_t magnitude = (code & ((1 << magnitude_bits) - 1)) << (23 - mantissa_bits);
  return arch::multiply(arch::as_float(sign | magnitude), fp4 ? 0x1p126f : 0x1p120f);
}

__device__ inline bool is_e4m3_nan(uint32_t code) { return (code & 0x7f) == 0x7f; }

// `type` is one byte wide. A NaN comes out as an infinity, which is all that callers look for.
__device__ inline float byte_value(uint8_t byte, Scalar type) {
  constexpr uint32_t kLeastE8m0 = 1 << 22;  // 2^-127, a subnormal
  if (type == Scalar::kE8m0) return arch::as_float(max(uint32_t{byte} << 23, kLeastE8m0));
  if (type == Scalar::kE4m3)
    return is_e4m3_nan(byte) ? INFINITY : float_code_value(byte, CodeType::kE4m3);
  return type == Scalar::kInt8 ? static_cast<int8_t>(byte) : byte;
}

// The inverse, for a value that the type holds.
__device__ inline uint8_t byte_of(float value, Scalar type) {
  if (type == Scalar::kE8m0) return arch::as_bits(value) >> 23;
  if (type == Scalar::kE4m3) return arch::pack_e4m3_pair(value, 0);
  return static_cast<int>(value);
}

// Rounds to nearest even, and saturates. The steps are 0.5 up to 2, then 1 up to 4, and then 2.
__device__ inline uint32_t round_to_e2m1(float value) {
  const float size = fminf(fabsf(value), 6);
  const float code = size < 2 ? rintf(2 * size) : size < 4 ? 2 + rintf(size) : 4 + rintf(size / 2);
  return static_cast<uint32_t>(code) | arch::as_bits(value) >> 31 << 3;
}

}  // namespace mixgemm
