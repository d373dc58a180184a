// Bit operations, and float32 operations whose rounding matters. The build forbids contraction.
#pragma once

#include "core/types.h"
#include "simt/simt.h"

namespace mixgemm::arch {

inline float as_float(uint32_t bits) { return __builtin_bit_cast(float, bits); }
inline uint32_t as_bits(float value) { return __builtin_bit_cast(uint32_t, value); }

inline uint32_t mask_and_flip(uint32_t value, uint32_t mask, uint32_t flip) {
  return (value & mask) ^ flip;
}

inline uint32_t select_bits(uint32_t inside, uint32_t outside, uint32_t mask) {
  return (inside & mask) | (outside & ~mask);
}

uint32_t permute_bytes(uint32_t low, uint32_t high, uint32_t selector);
int32_t dp4a(uint32_t a, uint32_t b, int32_t sum);

inline float add(float a, float b) { return a + b; }
inline float multiply(float a, float b) { return a * b; }
inline float divide(float a, float b) { return a / b; }
inline float multiply_add(float a, float b, float c) { return __builtin_fmaf(a, b, c); }

inline float saturate(float value) { return value > 1 ? 1 : value > 0 ? value : 0; }

float add_rounding_down(float a, float b);
float fast_reciprocal(float value);
inline float fast_exp(float value) { return __builtin_expf(value); }

// What rounding took from a + b, exactly (Knuth's two-sum). The GPU has no such wrapper.
template <class T>
T error_of_sum(T a, T b) {
  const T sum = a + b, b_taken = sum - a;
  return (a - (sum - b_taken)) + (b - b_taken);
}

inline uint32_t byte_sign_masks(uint32_t word) { return (word >> 7 & 0x01010101) * 255; }

inline uint32_t extend_bytes(uint32_t word, int first, int second) {
  const auto extended = [&](int byte) -> uint16_t { return static_cast<int8_t>(word >> 8 * byte); };
  return extended(first) | uint32_t{extended(second)} << 16;
}

inline uint32_t look_up_bytes(uint32_t low, uint32_t high, uint32_t selector) {
  if (selector & 0x8888) emulator::fail("look_up_bytes takes no selector digit above 7");
  return permute_bytes(low, high, selector);
}

}  // namespace mixgemm::arch
