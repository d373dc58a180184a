// Barriers, shuffles and shared memory, for warps of any width.
#pragma once

#include "core/types.h"
#include "simt/simt.h"

namespace mixgemm::arch {

inline int warp_size() { return emulator::warp_width; }

using emulator::shared_memory;
using emulator::sync_block;

inline uint8_t* shared_memory_in_register() { return shared_memory(); }

void sync_warp();
uint32_t shuffle_word(uint32_t value, int lane);

template <class T>
T shuffle(T value, int lane) {
  return __builtin_bit_cast(T, shuffle_word(__builtin_bit_cast(uint32_t, value), lane));
}

template <class T>
T shuffle_xor(T value, int lane_mask) {
  if (lane_mask >= warp_size()) emulator::fail("a shuffle reaches beyond the warp");
  return shuffle(value, emulator::lane() ^ lane_mask);
}

}  // namespace mixgemm::arch
