// Pairs of Half or Bfloat16 in one register, the first in its low bits. All round to nearest,
// and keep subnormals.
#pragma once

#include "arch/operand_types.cuh"

namespace mixgemm::arch {

template <class T>
__device__ inline uint32_t pack_pair(float first, float second) {
  uint32_t pair;
  if constexpr (is_half<T>())
    asm("cvt.rn.f16x2.f32 %0, %2, %1;" : "=r"(pair) : "f"(first), "f"(second));
  else
    asm("cvt.rn.bf16x2.f32 %0, %2, %1;" : "=r"(pair) : "f"(first), "f"(second));
  return pair;
}

template <class T>
__device__ inline Float2 unpack_pair(uint32_t pair) {
  Float2 values;
  if constexpr (is_half<T>())
    asm("{.reg .f16 a, b; mov.b32 {a, b}, %2; cvt.f32.f16 %0, a; cvt.f32.f16 %1, b;}"
        : "=f"(values[0]), "=f"(values[1])
        : "r"(pair));
  else
    values = {__uint_as_float(pair << 16), __uint_as_float(pair & 0xffff0000)};
  return values;
}

// The low (0) or high (1) half of a pair, in both halves. Unlike a prmt, this costs nothing: ptxas
// folds it into the operand of a multiply-add.
__device__ inline uint32_t broadcast_half(uint32_t pair, int half) {
  uint32_t both;
  if (half)
    asm("{.reg .b16 a, b; mov.b32 {a, b}, %1; mov.b32 %0, {b, b};}" : "=r"(both) : "r"(pair));
  else
    asm("{.reg .b16 a, b; mov.b32 {a, b}, %1; mov.b32 %0, {a, a};}" : "=r"(both) : "r"(pair));
  return both;
}

template <class T>
__device__ inline uint32_t multiply_add_pairs(uint32_t a, uint32_t b, uint32_t c) {
  uint32_t result;
  if constexpr (is_half<T>())
    asm("fma.rn.f16x2 %0, %1, %2, %3;" : "=r"(result) : "r"(a), "r"(b), "r"(c));
  else
    asm("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(result) : "r"(a), "r"(b), "r"(c));
  return result;
}

// sm_80 has only the fused form for bfloat16, which is as fast.
template <class T>
__device__ inline uint32_t multiply_pairs(uint32_t a, uint32_t b) {
  return multiply_add_pairs<T>(a, b, 0x80008000);
}

}  // namespace mixgemm::arch
