// Counting among the lanes of a warp, and among the threads of a block.
#pragma once

#include "core/types.h"

namespace mixgemm::arch {

// Bit i is lane i's condition. Every lane takes part.
__device__ inline uint32_t ballot(bool condition) { return __ballot_sync(~0u, condition); }

__device__ inline int count_bits(uint32_t bits) { return __popc(bits); }

// Atomically, and gives the value before.
__device__ inline int increment(int* counter) { return atomicAdd(counter, 1); }

}  // namespace mixgemm::arch
