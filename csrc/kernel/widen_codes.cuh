// Writes quantized activations as float16, for the products that have no kernel for bytes.
#pragma once

#include "arch/maximum.cuh"
#include "arch/pdl.cuh"
#include "arch/simt.cuh"
#include "core/integer.h"
#include "warp/quantize.cuh"

namespace mixgemm {

inline constexpr int kWidenThreads = 128;
// Takes the codes of a row's largest block to the top of float16's range, far from its subnormals.
inline constexpr float kBlockGain = 128;

// Two of the word's codes. Both kinds are exact in float16.
template <class Code>
__device__ inline Float2 code_values(uint32_t word, int first, int second) {
  if constexpr (kScalarOf<Code> == Scalar::kE4m3)
    return arch::unpack_pair<Half>(
        arch::e4m3_to_half_pair(arch::permute_bytes(word, 0, second << 4 | first)));
  else
    return {static_cast<float>(static_cast<int8_t>(word >> 8 * first)),
            static_cast<float>(static_cast<int8_t>(word >> 8 * second))};
}

// The whole warp calls it. NaN counts as the largest.
__device__ inline float largest_block_scale(const WidenProblem& problem, int64_t row) {
  const int64_t stride = block_scale_stride(problem.m);
  uint32_t largest = 0;
  for (int chunk = threadIdx.x % arch::warp_size(); chunk < problem.k / kChunkDepth;
       chunk += arch::warp_size())
    largest = max(largest, magnitude_bits(problem.block_scales[chunk * stride + row]));
  return arch::as_float(arch::warp_max(largest));
}

// A thread takes one step of 16 columns. The grid's x covers the rows, and its y the steps.
template <class Code>
__global__ void __launch_bounds__(kWidenThreads)
    widen_codes_kernel(const __grid_constant__ WidenProblem problem) {
  arch::pdl_trigger();
  arch::pdl_wait();
  const int64_t row = blockIdx.x;
  const float largest = problem.block_scales ? largest_block_scale(problem, row) : 0;
  if (problem.block_scales && blockIdx.y == 0 && threadIdx.x == 0)
    problem.row_scales[row] = largest / kBlockGain;

  const int steps = problem.k / kStepDepth;
  for (int step = blockIdx.y * kWidenThreads + threadIdx.x; step < steps;
       step += gridDim.y * kWidenThreads) {
    const Word4 words = problem.codes[row * steps + step];
    float gain = 1;
    if (largest > 0) {
      const int64_t chunk = step / kChunkSteps;
      const float scale = problem.block_scales[chunk * block_scale_stride(problem.m) + row];
      gain = kBlockGain * arch::divide(scale, largest);
    }
    // Word t holds columns 2t and 2t + 1 in its even bytes, and those eight on in its odd ones.
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      Word4 pairs;
#pragma unroll
      for (int t = 0; t < 4; ++t) {
        const Float2 values = code_values<Code>(words[t], half, half + 2);
        pairs[t] = arch::pack_pair<Half>(values[0] * gain, values[1] * gain);
      }
      problem.halves[2 * (row * steps + step) + half] = pairs;
    }
  }
}

}  // namespace mixgemm
