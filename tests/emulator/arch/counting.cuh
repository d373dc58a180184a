// Host versions of csrc/arch/counting.cuh.
#pragma once

#include "arch/simt.cuh"

namespace mixgemm::arch {

inline uint32_t ballot(bool condition) {
  uint32_t bits = uint32_t{condition} << emulator::lane();
  for (int distance = 16; distance > 0; distance /= 2) bits |= shuffle_xor(bits, distance);
  return bits;
}

inline int count_bits(uint32_t bits) { return __builtin_popcount(bits); }

// Only one thread runs at a time.
inline int increment(int* counter) { return (*counter)++; }

}  // namespace mixgemm::arch
