// Barriers, shuffles and shared memory. Every lane of a warp takes part in a shuffle.
#pragma once

#include "core/types.h"

namespace mixgemm::arch {

__device__ constexpr int warp_size() { return 32; }

// The block's dynamic shared memory, aligned for the widest swizzle.
__device__ inline uint8_t* shared_memory() {
  extern __shared__ __align__(1024) uint8_t memory[];
  return memory;
}

// The same, for a whole warp to keep through a loop. Hopper otherwise reads the block's rank in its
// cluster, from a slow special register, before each use.
__device__ inline uint8_t* shared_memory_in_register() {
  const auto address = static_cast<uint32_t>(__cvta_generic_to_shared(shared_memory()));
  return static_cast<uint8_t*>(__cvta_shared_to_generic(__shfl_sync(~0u, address, 0)));
}

__device__ inline void sync_block() { __syncthreads(); }
__device__ inline void sync_warp() { __syncwarp(); }

// T is 32 bits wide.
template <class T>
__device__ inline T shuffle(T value, int lane) {
  return __shfl_sync(~0u, value, lane);
}

template <class T>
__device__ inline T shuffle_xor(T value, int lane_mask) {
  return __shfl_xor_sync(~0u, value, lane_mask);
}

}  // namespace mixgemm::arch
