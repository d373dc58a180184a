// Quantizes one or two tokens into shared memory, in the form that the quantizer's own kernel
// gives.
#pragma once

#include "arch/maximum.cuh"
#include "core/gemm_params.h"
#include "warp/convert.cuh"
#include "warp/lane.cuh"
#include "warp/quantize.cuh"

namespace mixgemm {

template <class Code>
class SharedTokens {
 public:
  // `memory` has quantized_tokens_bytes.
  __device__ SharedTokens(uint8_t* memory, const Problem& problem)
      : problem_(problem),
        codes_(reinterpret_cast<uint32_t*>(memory)),
        maxima_(codes_ + problem.m * problem.weight.k / 4),
        scales_(reinterpret_cast<float*>(maxima_ + problem.m * kMaxQuantizingWarps)) {}

  // The whole block calls it, for the chunks that the block will multiply.
  __device__ Activations quantize(Range chunks) const {
    const int k = problem_.weight.k;
#pragma unroll 1
    for (int token = 0; token < problem_.m; ++token) quantize_row(token, chunks);
    arch::sync_block();
    return {codes_, k, k, kScalarOf<Code>, problem_.x.quantization, by_rows() ? nullptr : scales_};
  }

  __device__ const float* row_scales() const { return by_rows() ? scales_ : nullptr; }

 private:
  __device__ bool by_rows() const { return problem_.x.quantization == Quantization::kRow; }

  __device__ const uint16_t* row(int token) const {
    return static_cast<const uint16_t*>(problem_.x.data) + token * problem_.x.stride;
  }

  __device__ static uint32_t warp_largest(uint32_t pair) {
    return arch::warp_max(larger_half(pair));
  }

  __device__ uint32_t widened(uint32_t largest) const {
    return widened_magnitude(largest, problem_.x.type);
  }

  __device__ uint32_t row_largest(int token) const {
    constexpr int kInFlight = 4;
    uint32_t pair = 0;
#pragma unroll 1
    for (int column = 8 * threadIdx.x; column < problem_.x.k;
         column += 8 * kInFlight * blockDim.x) {
      Word4 words[kInFlight] = {};
#pragma unroll
      for (int i = 0; i < kInFlight; ++i)
        if (const int at = column + 8 * i * blockDim.x; at < problem_.x.k)
          words[i] = *reinterpret_cast<const Word4*>(row(token) + at);
#pragma unroll
      for (const Word4& w : words)
        pair = larger_magnitudes(
            pair, larger_magnitudes(larger_magnitudes(w[0], w[1]), larger_magnitudes(w[2], w[3])));
    }
    uint32_t* maxima = maxima_ + token * kMaxQuantizingWarps;
    const uint32_t largest = warp_largest(pair);
    if (lane_index() == 0) maxima[threadIdx.x / 32] = largest;
    arch::sync_block();
    return arch::warp_max(32u * lane_index() < blockDim.x ? maxima[lane_index()] : 0);
  }

  // The two pairs of columns that make this lane's word of a chunk.
  __device__ Vector<uint32_t, 2> load_pairs(int token, int chunk) const {
    const int column = chunk * kChunkDepth + kStepDepth * quad_index() + 2 * lane_in_quad();
    const uint32_t* pairs = reinterpret_cast<const uint32_t*>(row(token)) + column / 2;
    return {column < problem_.x.k ? pairs[0] : 0, column + 8 < problem_.x.k ? pairs[4] : 0};
  }

  // A warp takes a chunk at a time, and requests the next before it works on this one.
  __device__ void quantize_row(int token, Range chunks) const {
    const int warps = blockDim.x / 32, first = chunks.first + threadIdx.x / 32;
    Vector<uint32_t, 2> next = load_pairs(token, first);
    uint32_t largest = by_rows() ? widened(row_largest(token)) : 0;
    PairQuantizerTo<Code> rule(largest, problem_.x.type);
#pragma unroll 1
    for (int chunk = first; chunk < chunks.first + chunks.count; chunk += warps) {
      const auto [near, far] = next.items;
      next = load_pairs(token, chunk + warps);
      if (!by_rows()) {
        largest = widened(warp_largest(larger_magnitudes(near, far)));
        rule = PairQuantizerTo<Code>(largest, problem_.x.type);
        if (lane_index() == 0)
          scales_[chunk * block_scale_stride(problem_.m) + token] = quantizer_scale<Code>(largest);
      }
      codes_[(token * problem_.weight.k + chunk * kChunkDepth) / 4 + lane_index()] =
          rule.codes(near, far);
    }
    if (by_rows() && threadIdx.x == blockDim.x - 1) scales_[token] = quantizer_scale<Code>(largest);
  }

  const Problem& problem_;
  uint32_t* codes_;
  uint32_t* maxima_;
  float* scales_;
};

}  // namespace mixgemm
