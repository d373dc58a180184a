// Conversion from float32 to E4m3. It rounds to nearest even and saturates: anything beyond 448,
// infinity included, becomes 448 with its sign. Every NaN becomes 0x7f.
#pragma once

#include "arch/arithmetic.cuh"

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

}  // namespace mixgemm::arch
