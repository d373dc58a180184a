// The residual sum and RMSNorm between two products. It exists for PDL: an ordinary kernel in its
// place would keep the second product from requesting its weights until the first had ended.
#pragma once

#include <cmath>

#include "arch/arithmetic.cuh"
#include "arch/half.cuh"
#include "arch/pdl.cuh"
#include "core/rms_norm.h"
#include "warp/lane.cuh"

namespace mixgemm {

__device__ inline float warp_sum(float value) {
#pragma unroll
  for (int mask = 16; mask > 0; mask /= 2) value += arch::shuffle_xor(value, mask);
  return value;
}

// Takes a float of shared memory for each warp.
__device__ inline float block_sum(float value) {
  float* of_warps = reinterpret_cast<float*>(arch::shared_memory());
  value = warp_sum(value);
  if (lane_index() == 0) of_warps[threadIdx.x / 32] = value;
  arch::sync_block();
  return warp_sum(32u * lane_index() < blockDim.x ? of_warps[lane_index()] : 0);
}

// A block takes a row, and holds it in registers.
template <class T>
__global__ void __launch_bounds__(AddRmsNorm::kMaxThreads)
    add_rms_norm_kernel(const __grid_constant__ AddRmsNorm p) {
  constexpr int kVectors = AddRmsNorm::kVectorsPerThread;
  const auto for_each_vector = [&](auto visit) {
#pragma unroll
    for (int v = 0; v < kVectors; ++v)
      if (const int at = v * blockDim.x + threadIdx.x; at < p.vectors) visit(v, at);
  };
  const int64_t row = int64_t{blockIdx.x} * p.vectors;
  Word4 gains[kVectors] = {}, x[kVectors] = {}, residual[kVectors] = {};
  arch::pdl_trigger();
  for_each_vector([&](int v, int at) { gains[v] = p.gains[at]; });
  arch::pdl_wait();
  for_each_vector([&](int v, int at) { x[v] = p.x[row + at], residual[v] = p.residual[row + at]; });

  Float2 sums[kVectors][4];
  float squares = 0;
#pragma unroll
  for (int i = 0; i < 4 * kVectors; ++i) {
    const Float2 a = arch::unpack_pair<T>(x[i / 4][i % 4]);
    const Float2 b = arch::unpack_pair<T>(residual[i / 4][i % 4]);
    const Float2 sum = sums[i / 4][i % 4] = {a[0] + b[0], a[1] + b[1]};
    squares = arch::multiply_add(sum[0], sum[0], arch::multiply_add(sum[1], sum[1], squares));
  }
  const float factor = 1 / sqrtf(block_sum(squares) / (8 * p.vectors) + p.epsilon);

  for_each_vector([&](int v, int at) {
    Word4 total, normed;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const Float2 sum = sums[v][i], gain = arch::unpack_pair<T>(gains[v][i]);
      total[i] = arch::pack_pair<T>(sum[0], sum[1]);
      normed[i] = arch::pack_pair<T>(sum[0] * factor * gain[0], sum[1] * factor * gain[1]);
    }
    p.normed[row + at] = normed, p.total[row + at] = total;
  });
}

}  // namespace mixgemm
