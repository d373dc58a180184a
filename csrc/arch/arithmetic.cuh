// Bit operations, and float32 operations whose rounding matters.
#pragma once

#include "core/types.h"

namespace mixgemm::arch {

__device__ inline float as_float(uint32_t bits) { return __uint_as_float(bits); }
__device__ inline uint32_t as_bits(float value) { return __float_as_uint(value); }

// (value & mask) ^ flip in one instruction, which the compiler misses when both are constants.
__device__ inline uint32_t mask_and_flip(uint32_t value, uint32_t mask, uint32_t flip) {
  uint32_t result;
  asm("lop3.b32 %0, %1, %2, %3, 0x6a;" : "=r"(result) : "r"(value), "r"(mask), "r"(flip));
  return result;
}

// The bits of `inside` where the mask is set, and elsewhere those of `outside`. The compiler would
// merge a plain expression into the masks that follow it, and compute it again for each.
__device__ inline uint32_t select_bits(uint32_t inside, uint32_t outside, uint32_t mask) {
  uint32_t result;
  asm("lop3.b32 %0, %1, %2, %3, 0xe4;" : "=r"(result) : "r"(inside), "r"(outside), "r"(mask));
  return result;
}

// Byte i of the result is byte (digit i of the selector, 0 to 7) of high:low.
__device__ inline uint32_t permute_bytes(uint32_t low, uint32_t high, uint32_t selector) {
  return __byte_perm(low, high, selector);
}

// permute_bytes for a selector that is not constant. Its four lowest digits must be under 8.
__device__ inline uint32_t look_up_bytes(uint32_t low, uint32_t high, uint32_t selector) {
  uint32_t bytes;
  asm("prmt.b32 %0, %1, %2, %3;" : "=r"(bytes) : "r"(low), "r"(high), "r"(selector));
  return bytes;
}

// Two of the word's signed bytes, each extended to 16 bits. Bit 3 of a selector copies the sign.
__device__ inline uint32_t extend_bytes(uint32_t word, int first, int second) {
  uint32_t pair;
  asm("prmt.b32 %0, %1, 0, %2;"
      : "=r"(pair)
      : "r"(word), "r"(0x8080 + 0x1100 * second + 0x11 * first));
  return pair;
}

// Each byte becomes all ones if its top bit is set, and else zero.
__device__ inline uint32_t byte_sign_masks(uint32_t word) {
  uint32_t masks;
  asm("prmt.b32 %0, %1, 0, 0xba98;" : "=r"(masks) : "r"(word));
  return masks;
}

// sum plus the dot product of four signed bytes.
__device__ inline int32_t dp4a(uint32_t a, uint32_t b, int32_t sum) {
  return __dp4a(static_cast<int>(a), static_cast<int>(b), sum);
}

// Each rounds once, to nearest, and is never fused with its neighbours.
__device__ inline float add(float a, float b) { return __fadd_rn(a, b); }
__device__ inline float multiply(float a, float b) { return __fmul_rn(a, b); }
__device__ inline float divide(float a, float b) { return __fdiv_rn(a, b); }
__device__ inline float multiply_add(float a, float b, float c) { return __fmaf_rn(a, b, c); }

// Clamps to [0, 1], and takes NaN to 0. It is a free modifier of the instruction before it.
__device__ inline float saturate(float value) { return __saturatef(value); }

__device__ inline float add_rounding_down(float a, float b) { return __fadd_rd(a, b); }

// Within two units in the last place, for normal numbers; exact for powers of two.
__device__ inline float fast_reciprocal(float value) {
  float result;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(value));
  return result;
}

__device__ inline float fast_exp(float value) { return __expf(value); }

}  // namespace mixgemm::arch
