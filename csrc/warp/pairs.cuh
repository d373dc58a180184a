// Two Half or Bfloat16 values in one register.
#pragma once

#include "arch/arithmetic.cuh"
#include "arch/half.cuh"

namespace mixgemm {

inline constexpr uint32_t kSignBits = 0x80008000;

constexpr float exact_power_of_two(int exponent) {
  float power = 1;
  for (; exponent > 0; --exponent) power *= 2;
  for (; exponent < 0; ++exponent) power /= 2;
  return power;
}

// A normal power of two, in both halves.
template <class T>
constexpr uint32_t power_of_two(int exponent) {
  return 0x00010001u *
         (kScalarOf<T> == Scalar::kFloat16 ? (exponent + 15) << 10 : (exponent + 127) << 7);
}

// The low (0) or high (1) half of a pair, in both halves.
__device__ inline uint32_t broadcast_half(uint32_t pair, int half) {
  return arch::permute_bytes(pair, 0, half ? 0x3232 : 0x1010);
}

}  // namespace mixgemm
