// Quantizes a tile of tokens to int8, straight into the MMA's registers, for a block in which every
// warp has one chunk of K. The codes are those that the quantizer's own kernel gives.
#pragma once

#include "core/gemm_params.h"
#include "warp/direct_float.cuh"
#include "warp/quantize.cuh"

namespace mixgemm {

template <class Config>
class FragmentQuantizer {
  static constexpr int kTiles = Config::kTokenTiles, kTokens = 8 * kTiles;
  static_assert(kTokens <= kMaxFragmentTokens && Config::kSpec.max_warps <= kMaxQuantizingWarps);

 public:
  // `memory` has quantized_tokens_bytes.
  __device__ FragmentQuantizer(uint8_t* memory, const Activations& x)
      : x_(x),
        maxima_(reinterpret_cast<uint32_t*>(memory)),
        scales_(reinterpret_cast<float*>(maxima_) +
                (kMaxQuantizingWarps + threadIdx.x / 32) * kTokens) {}

  // The whole block calls it.
  template <class Inputs>
  __device__ void quantize(Inputs& into, const WorkTile& work, int chunk) const {
    TokenRows<uint16_t, kTiles> rows;
    TokenSteps steps[kTiles];
    rows.bind(x_, work, quad_index());
    rows.load(steps, chunk);
    uint32_t largest[kTiles];
#pragma unroll
    for (int i = 0; i < kTiles; ++i) largest[i] = quad_max(largest_of(steps[i]));
    if constexpr (!Config::Input::kBlockScales) extend_to_rows(largest);
    if (x_.type == Scalar::kFloat16)
      encode<Scalar::kFloat16>(into, steps, largest);
    else
      encode<Scalar::kBfloat16>(into, steps, largest);
    arch::sync_warp();
  }

  // Each warp has a copy of its own, which saves a barrier.
  __device__ const float* row_scales(const WorkTile& work) const {
    return Config::Input::kBlockScales ? nullptr : scales_ - work.first_token;
  }

 private:
  __device__ static uint32_t largest_of(const TokenSteps& steps) {
    uint32_t pair = 0;
#pragma unroll
    for (int i = 0; i < 8 * kChunkAtoms; ++i)
      pair = larger_magnitudes(pair, steps[i / 8][i / 4 % 2][i % 4]);
    return larger_half(pair);
  }

  __device__ static uint32_t quad_max(uint32_t value) {
    value = max(value, arch::shuffle_xor(value, 1));
    return max(value, arch::shuffle_xor(value, 2));
  }

  // The maxima lie as [warp][token], and a quad's lanes read every fourth warp's.
  __device__ void extend_to_rows(uint32_t (&largest)[kTiles]) const {
    uint32_t* own_token = maxima_ + quad_index();
#pragma unroll
    for (int i = 0; i < kTiles; ++i)
      if (lane_in_quad() == 0) own_token[threadIdx.x / 32 * kTokens + 8 * i] = largest[i];
    arch::sync_block();
#pragma unroll
    for (int i = 0; i < kTiles; ++i) {
#pragma unroll
      for (int first = 0; first < Config::kSpec.max_warps; first += 4)
        if (const unsigned warp = first + lane_in_quad(); warp < blockDim.x / 32)
          largest[i] = max(largest[i], own_token[warp * kTokens + 8 * i]);
      largest[i] = quad_max(largest[i]);
    }
  }

  template <Scalar Type, class Inputs>
  __device__ void encode(Inputs& into, const TokenSteps (&steps)[kTiles],
                         const uint32_t (&largest)[kTiles]) const {
#pragma unroll
    for (int i = 0; i < kTiles; ++i) {
      const uint32_t bits = widened_magnitude(largest[i], Type);
      const PairQuantizer rule(bits, Type);
#pragma unroll
      for (int j = 0; j < 4 * kChunkAtoms; ++j)
        into.units[i][j / 4][j % 4] =
            rule.codes(steps[i][j / 4][0][j % 4], steps[i][j / 4][1][j % 4]);
      const float scale = quantizer_scale<int8_t>(bits);
      if constexpr (Config::Input::kBlockScales) {  // of the tokens whose sums this lane holds
        into.scales[i] = {arch::shuffle(scale, 8 * lane_in_quad()),
                          arch::shuffle(scale, 8 * lane_in_quad() + 4)};
      } else {
        into.scales[i] = {1, 1};
        if (lane_in_quad() == 0) scales_[8 * i + quad_index()] = scale;
      }
    }
  }

  const Activations& x_;
  uint32_t* maxima_;
  float* scales_;
};

}  // namespace mixgemm
