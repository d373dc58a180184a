// Pairs of Half or Bfloat16 in one register.
#pragma once

#include "core/types.h"

namespace mixgemm::arch {

template <class T>
uint32_t pack_pair(float first, float second);

template <class T>
Float2 unpack_pair(uint32_t pair);

inline uint32_t broadcast_half(uint32_t pair, int half) {
  return (pair >> 16 * half & 0xffff) * 0x00010001;
}

template <class T>
uint32_t multiply_add_pairs(uint32_t a, uint32_t b, uint32_t c);

template <class T>
uint32_t multiply_pairs(uint32_t a, uint32_t b);

}  // namespace mixgemm::arch
