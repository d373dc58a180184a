// Quantizes a few tokens into shared memory, in the form that the quantizer's own kernel gives.
#pragma once

#include "core/problem.h"
#include "warp/convert.cuh"
#include "warp/lane.cuh"
#include "warp/quantize.cuh"

namespace mixgemm {

class SharedTokens {
 public:
  static constexpr int bytes(int m, int k) {
    return m * (k + kMostWarps * 4) + k / kChunkDepth * block_scale_stride(m) * 4;
  }

  __device__ SharedTokens(uint8_t* memory, const Problem& problem)
      : problem_(problem),
        codes_(reinterpret_cast<uint32_t*>(memory)),
        maxima_(codes_ + problem.m * problem.weight.k / 4),
        scales_(reinterpret_cast<float*>(maxima_ + problem.m * kMostWarps)) {}

  // The whole block calls it.
  __device__ Activations quantize() const {
    const int m = problem_.m, k = problem_.weight.k;
    if (by_rows()) {
      for (int token = 0; token < m; ++token) find_row_maximum(token);
      arch::sync_block();
    }
    for (int token = 0; token < m; ++token) quantize_row(token);
    arch::sync_block();
    return {codes_, k, k, Scalar::kInt8, problem_.x.quantization, by_rows() ? nullptr : scales_};
  }

  __device__ const float* row_scales() const { return by_rows() ? scales_ : nullptr; }

 private:
  static constexpr int kMostWarps = 32;

  __device__ bool by_rows() const { return problem_.x.quantization == Quantization::kRow; }

  __device__ const uint16_t* row(int token) const {
    return static_cast<const uint16_t*>(problem_.x.data) + token * problem_.x.stride;
  }

  // 16-bit magnitudes, too, are ordered as their bits are.
  __device__ static uint32_t larger_half(uint32_t pair) {
    return greater(pair & 0x7fff, pair >> 16 & 0x7fff);
  }

  __device__ static uint32_t warp_maximum(uint32_t value) {
#pragma unroll
    for (int mask = 16; mask > 0; mask /= 2) value = greater(value, arch::shuffle_xor(value, mask));
    return value;
  }

  __device__ Quantizer quantizer(uint32_t largest) const {
    return Quantizer(magnitude_bits(to_float(largest, problem_.x.type)));
  }

  __device__ void find_row_maximum(int token) const {
    uint32_t largest = 0;
#pragma unroll 4
    for (int column = 8 * threadIdx.x; column < problem_.x.k; column += 8 * blockDim.x) {
      const Word4 pairs = *reinterpret_cast<const Word4*>(row(token) + column);
#pragma unroll
      for (int i = 0; i < 4; ++i) largest = greater(largest, larger_half(pairs[i]));
    }
    largest = warp_maximum(largest);
    if (lane_index() == 0) maxima_[token * kMostWarps + threadIdx.x / 32] = largest;
  }

  __device__ uint32_t row_maximum(int token) const {
    uint32_t largest = 0;
    for (unsigned warp = 0; warp < blockDim.x / 32; ++warp)
      largest = greater(largest, maxima_[token * kMostWarps + warp]);
    return largest;
  }

  __device__ uint32_t load_pair(int token, int column) const {
    return column < problem_.x.k ? *reinterpret_cast<const uint32_t*>(row(token) + column) : 0;
  }

  // A warp takes a chunk, and a lane one word of it.
  __device__ void quantize_row(int token) const {
    const int chunks = problem_.weight.chunks(), warps = blockDim.x / 32;
    Quantizer rule = quantizer(by_rows() ? row_maximum(token) : 0);
    if (by_rows() && threadIdx.x == 0) scales_[token] = rule.scale();
#pragma unroll 2
    for (int chunk = threadIdx.x / 32; chunk < chunks; chunk += warps) {
      const int column = chunk * kChunkDepth + kStepDepth * quad_index() + 2 * lane_in_quad();
      const uint32_t near = load_pair(token, column), far = load_pair(token, column + 8);
      if (!by_rows()) {
        rule = quantizer(warp_maximum(greater(larger_half(near), larger_half(far))));
        if (lane_index() == 0)
          scales_[chunk * block_scale_stride(problem_.m) + token] = rule.scale();
      }
      const Float2 a = unpack_pair(near, problem_.x.type), b = unpack_pair(far, problem_.x.type);
      codes_[(token * chunks + chunk) * 32 + lane_index()] = rule.codes(a[0], b[0], a[1], b[1]);
    }
  }

  const Problem& problem_;
  uint32_t* codes_;
  uint32_t* maxima_;
  float* scales_;
};

}  // namespace mixgemm
