// A thread's place in its warp, named as in the MMA layouts.
#pragma once

#include "arch/simt.cuh"

namespace mixgemm {

__device__ inline int lane_index() { return threadIdx.x % 32; }
__device__ inline int quad_index() { return threadIdx.x % 32 / 4; }  // g
__device__ inline int lane_in_quad() { return threadIdx.x % 4; }     // t

// The shuffle tells the compiler that what follows from it belongs in uniform registers.
__device__ inline int warp_index() { return arch::shuffle(static_cast<int>(threadIdx.x / 32), 0); }

}  // namespace mixgemm
