// Maxima that take one instruction.
#pragma once

#include "arch/operand_types.cuh"

namespace mixgemm::arch {

// Every lane of the warp takes part, and receives the result.
__device__ inline uint32_t warp_max(uint32_t value) { return __reduce_max_sync(~0u, value); }

// In each half, the Half or Bfloat16 of greater magnitude, with either sign; NaN if one is.
template <class T>
__device__ inline uint32_t max_magnitude_pairs(uint32_t a, uint32_t b) {
  uint32_t result;
#if __CUDA_ARCH__ >= 860
  if constexpr (is_half<T>())
    asm("max.NaN.xorsign.abs.f16x2 %0, %1, %2;" : "=r"(result) : "r"(a), "r"(b));
  else
    asm("max.NaN.xorsign.abs.bf16x2 %0, %1, %2;" : "=r"(result) : "r"(a), "r"(b));
#else
  a &= 0x7fff7fff;
  b &= 0x7fff7fff;
  if constexpr (is_half<T>())
    asm("max.NaN.f16x2 %0, %1, %2;" : "=r"(result) : "r"(a), "r"(b));
  else
    asm("max.NaN.bf16x2 %0, %1, %2;" : "=r"(result) : "r"(a), "r"(b));
#endif
  return result;
}

}  // namespace mixgemm::arch
