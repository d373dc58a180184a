// Host versions of csrc/arch/maximum.cuh.
#pragma once

#include "arch/simt.cuh"

namespace mixgemm::arch {

inline uint32_t warp_max(uint32_t value) {
  for (int distance = warp_size() / 2; distance > 0; distance /= 2)
    value = max(value, shuffle_xor(value, distance));
  return value;
}

// Without their signs, both types are ordered like integers, with NaN on top. The result's signs
// are those of the newer instruction, so that no caller comes to rely on them.
template <class T>
uint32_t max_magnitude_pairs(uint32_t a, uint32_t b) {
  return max(a & 0x7fff0000, b & 0x7fff0000) | max(a & 0x7fff, b & 0x7fff) | ((a ^ b) & 0x80008000);
}

}  // namespace mixgemm::arch
