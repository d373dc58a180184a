// What nvcc declares in every file. The emulator's build includes this one ahead of each source.
#pragma once

#include <math.h>

#include "arch/arithmetic.cuh"
#include "arch/simt.cuh"

#define __host__
#define __device__
#define __global__
#define __grid_constant__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __maxnreg__(registers)
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __shared__ static  // Blocks run one at a time, unless they are in a cluster.

static constexpr const auto& threadIdx = mixgemm::emulator::thread_index;
static constexpr const auto& blockIdx = mixgemm::emulator::block_index;
static constexpr const auto& blockDim = mixgemm::emulator::block_shape;
static constexpr const auto& gridDim = mixgemm::emulator::grid_shape;

// The rest is for the public headers, which stand alone and so cannot use arch/.
static constexpr const auto& warpSize = mixgemm::emulator::warp_width;

inline void __syncthreads() { mixgemm::arch::sync_block(); }
inline float __fadd_rn(float a, float b) { return mixgemm::arch::add(a, b); }
inline float __fmul_rn(float a, float b) { return mixgemm::arch::multiply(a, b); }
inline float __fdiv_rn(float a, float b) { return mixgemm::arch::divide(a, b); }
inline unsigned max(unsigned a, unsigned b) { return mixgemm::max(a, b); }

template <class T>
T __shfl_xor_sync(unsigned /*every lane*/, T value, int lane_mask) {
  return mixgemm::arch::shuffle_xor(value, lane_mask);
}
