// A thread's place in its warp, named as in the MMA layouts.
#pragma once

#include "arch/simt.cuh"

namespace mixgemm {

__device__ inline int lane_index() { return threadIdx.x % 32; }
__device__ inline int quad_index() { return threadIdx.x % 32 / 4; }  // g
__device__ inline int lane_in_quad() { return threadIdx.x % 4; }     // t

// Keeps a value in a register. ptxas would otherwise recompute it in every iteration of a loop, but
// it cannot see through a shuffle. The whole warp calls these.
__device__ inline int in_register(int value) { return arch::shuffle(value, lane_index()); }

__device__ inline const uint8_t* in_register(const uint8_t* pointer) {
  const uint64_t bits = reinterpret_cast<uint64_t>(pointer);
  const uint32_t low = in_register(static_cast<int>(bits)),
                 high = in_register(static_cast<int>(bits >> 32));
  return reinterpret_cast<const uint8_t*>(uint64_t{high} << 32 | low);
}

// The same for a value that the lanes share, which then goes to a uniform register.
__device__ inline int in_uniform_register(int value) { return arch::shuffle(value, 0); }

__device__ inline int warp_index() { return in_uniform_register(threadIdx.x / 32); }

}  // namespace mixgemm
