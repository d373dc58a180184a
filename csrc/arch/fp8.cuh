// Conversions of E4m3. That from float32 rounds to nearest even and saturates: anything beyond 448,
// infinity included, becomes 448 with its sign. Every NaN becomes 0x7f.
#pragma once

#include "arch/arithmetic.cuh"
#include "arch/half.cuh"

namespace mixgemm::arch {

// The code of one value, by arithmetic, for GPUs that lack the instruction.
__device__ inline uint32_t round_to_e4m3(float value) {
  constexpr uint32_t kInfinity = 0x7f800000;
  constexpr uint32_t kLargest = 0x43e00000;      // 448
  constexpr uint32_t kLeastNormal = 0x3c800000;  // 2^-6
  constexpr int kDroppedBits = 23 - 3, kBiasDifference = 127 - 7;
  constexpr uint32_t kJustUnderHalf = (1 << (kDroppedBits - 1)) - 1;

  const uint32_t bits = as_bits(value), magnitude = bits & 0x7fffffff;
  const uint32_t clamped = magnitude < kLargest ? magnitude : kLargest;
  const uint32_t rounded = clamped + kJustUnderHalf + (clamped >> kDroppedBits & 1);
  const uint32_t normal = (rounded >> kDroppedBits) - (kBiasDifference << 3);
  // The last place of 2^14 is 2^-9, the subnormals' step, so the addition does the rounding.
  const uint32_t subnormal = as_bits(add(as_float(clamped), 0x1p14f)) & 0xf;
  const uint32_t code = (clamped < kLeastNormal ? subnormal : normal) | (bits >> 24 & 0x80);
  return magnitude > kInfinity ? 0x7f : code;
}

// `first` goes to the lowest byte and `second` to the next. The upper half is zero.
__device__ inline uint32_t pack_e4m3_pair(float first, float second) {
#if __CUDA_ARCH__ >= 890
  uint16_t pair;
  asm("cvt.rn.satfinite.e4m3x2.f32 %0, %2, %1;" : "=h"(pair) : "f"(first), "f"(second));
  return pair;
#else
  return round_to_e4m3(first) | round_to_e4m3(second) << 8;
#endif
}

// The word's lower (0) or upper (1) two bytes as a pair of Half, exactly. Neither may be NaN.
__device__ inline uint32_t e4m3_to_half_pair(uint32_t codes, int half = 0) {
#if __CUDA_ARCH__ >= 890
  // cvt can read either half of a register, but ptxas sees that only in a move, not in a shift.
  uint16_t lower, upper;
  asm("mov.b32 {%0, %1}, %2;" : "=h"(lower), "=h"(upper) : "r"(codes));
  uint32_t pair;
  asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(pair) : "h"(half ? upper : lower));
  return pair;
#else
  // With its fields moved to a float16's places, a code is 2^8 too small.
  constexpr uint32_t kFields = 0xbf80bf80, kTwoToTheEighth = 0x5c005c00;
  const uint32_t extended = extend_bytes(codes, 2 * half, 2 * half + 1);
  return multiply_pairs<Half>(extended << 7 & kFields, kTwoToTheEighth);
#endif
}

}  // namespace mixgemm::arch
