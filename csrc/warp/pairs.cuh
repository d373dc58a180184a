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

// Two such powers, the first in the low half.
template <class T>
constexpr uint32_t side_by_side(int first, int second) {
  return power_of_two<T>(first) >> 16 | power_of_two<T>(second) << 16;
}

// What a dequantizer needs of a group. Each word is a pair, for the lower channel and the upper.
template <int Count>
struct GroupTerms {
  uint32_t pairs[Count];
};

}  // namespace mixgemm
