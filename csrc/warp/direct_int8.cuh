// A warp's product of streamed weights and int8 activations, on tensor cores or with DP4A. The
// activations are in global memory, or in shared memory if the block quantized them itself.
#pragma once

#include "arch/mma.cuh"
#include "warp/integer_scales.cuh"
#include "warp/weight_stream.cuh"

namespace mixgemm {

// One token's unit of each atom of a chunk: lane t of a quad takes step t, to match by_units.
class TokenUnits {
 public:
  __device__ void bind(const Activations& x, int m, int token) {
    row_ = static_cast<const uint8_t*>(x.data) + min(token, m - 1) * x.stride +
           kStepDepth * lane_in_quad();
  }

  __device__ void load(Word4 (&into)[kChunkAtoms], int chunk) const {
#pragma unroll
    for (int a = 0; a < kChunkAtoms; ++a)
      into[a] = *reinterpret_cast<const Word4*>(row_ + chunk * kChunkDepth + a * kAtomDepth);
  }

 private:
  const uint8_t* row_;
};

// The block scales of two neighbouring tokens, or ones.
class TokenScales {
 public:
  __device__ void bind(const Activations& x, int m, int even_token) {
    stride_ = block_scale_stride(m);
    scales_ = x.block_scales && even_token < m ? x.block_scales + even_token : nullptr;
  }

  __device__ Float2 load(int chunk) const {
    if (!scales_) return {1, 1};
    return *reinterpret_cast<const Float2*>(scales_ + int64_t{chunk} * stride_);
  }

 private:
  const float* scales_;
  int stride_;
};

template <class Config>
class DirectInt8Product {
  static_assert(Config::kMode != ScaleMode::kAffine, "each MMA here draws on a whole atom");
  static constexpr int kStrips = kWarpStrips<Config>;
  static constexpr int kTiles = Config::kTokenTiles;

 public:
  struct Inputs {
    Word4 units[kTiles][kChunkAtoms];
    Float2 scales[kTiles];
  };

  Float4 sums[kStrips][kTiles] = {};

  __device__ DirectInt8Product(const PackedWeight& weight, int) : format_(weight.format) {}

  __device__ void bind(const Activations& x, int m, int first_token) {
#pragma unroll
    for (int i = 0; i < kTiles; ++i) {
      tokens_[i].bind(x, m, first_token + 8 * i + quad_index());
      scales_[i].bind(x, m, first_token + 8 * i + 2 * lane_in_quad());
    }
  }

  __device__ void load(Inputs& into, int chunk) const {
#pragma unroll
    for (int i = 0; i < kTiles; ++i) {
      tokens_[i].load(into.units[i], chunk);
      if constexpr (Config::kGrouped) into.scales[i] = scales_[i].load(chunk);
    }
  }

  __device__ void multiply(const WeightChunk<Config>& weights, const Inputs& x) {
#pragma unroll
    for (int s = 0; s < kStrips; ++s) {
      IntegerGroup<Config> group;
      group.set_group(weights.records[s][0], format_);
#pragma unroll
      for (int step = 0; step < kChunkSteps; step += 2) {
        const int a = step / kAtomSteps, j = step % kAtomSteps;
        const Word4 fragment = group.unpack.pair_of_steps(weights.codes[s][a], j);
#pragma unroll
        for (int i = 0; i < kTiles; ++i)
          arch::mma_int8(dots_[s][i], fragment, x.units[i][a][j], x.units[i][a][j + 1]);
      }
      if constexpr (Config::kGrouped) {
#pragma unroll
        for (int i = 0; i < kTiles; ++i) {
          group.add(sums[s][i], dots_[s][i], {}, x.scales[i]);
          dots_[s][i] = {};
        }
      }
    }
  }

  __device__ void finish() {
    if constexpr (!Config::kGrouped) {
#pragma unroll
      for (int s = 0; s < kStrips; ++s)
#pragma unroll
        for (int i = 0; i < kTiles; ++i)
          IntegerGroup<Config>().add(sums[s][i], dots_[s][i], {}, {1, 1});
    }
  }

 private:
  const RecordFormat& format_;
  Int4 dots_[kStrips][kTiles] = {};
  TokenUnits tokens_[kTiles];
  TokenScales scales_[kTiles];
};

// A lane multiplies its own step for both tokens, so groups of any size keep their own sums.
template <class Config>
class Dp4aProduct {
  static_assert(Config::kWarpTokens == 2, "the sums are laid out as an MMA's for one lane");
  static constexpr int kStrips = kWarpStrips<Config>;
  static constexpr bool kAffine = Config::kMode == ScaleMode::kAffine;

 public:
  struct Inputs {
    Word4 units[2][kChunkAtoms];
    Float2 scales;
  };

  Float4 sums[kStrips][1] = {};

  __device__ Dp4aProduct(const PackedWeight& weight, int) : format_(weight.format) {}

  __device__ void bind(const Activations& x, int m, int first_token) {
    tokens_[0].bind(x, m, first_token);
    tokens_[1].bind(x, m, first_token + 1);
    scales_.bind(x, m, first_token);
  }

  __device__ void load(Inputs& into, int chunk) const {
    tokens_[0].load(into.units[0], chunk);
    tokens_[1].load(into.units[1], chunk);
    if constexpr (Config::kGrouped) into.scales = scales_.load(chunk);
  }

  __device__ void multiply(const WeightChunk<Config>& weights, const Inputs& x) {
#pragma unroll
    for (int s = 0; s < kStrips; ++s) {
      IntegerGroup<Config> group;
#pragma unroll
      for (int a = 0; a < kChunkAtoms; ++a) {
        if (kAffine || a == 0) group.set_group(weights.records[s][kAffine ? a : 0], format_);
        Int4 totals = {};
#pragma unroll
        for (int j = 0; j < 4; ++j)
#pragma unroll
          for (int i = 0; i < 4; ++i) {
            const uint32_t word = x.units[i % 2][a][j];
            dots_[s][i] =
                arch::dp4a(group.unpack(weights.codes[s][a], j, i / 2), word, dots_[s][i]);
            if (kAffine && i < 2) totals[i] = arch::dp4a(kFourOnes, word, totals[i]);
          }
        if (kAffine || (Config::kGrouped && a == kChunkAtoms - 1)) {
          group.add(sums[s][0], dots_[s], totals, x.scales);
          dots_[s] = {};
        }
      }
    }
  }

  // Adds up the quad's four steps.
  __device__ void finish() {
#pragma unroll
    for (int s = 0; s < kStrips; ++s) {
      if constexpr (!Config::kGrouped) IntegerGroup<Config>().add(sums[s][0], dots_[s], {}, {1, 1});
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        sums[s][0][i] += arch::shuffle_xor(sums[s][0][i], 1);
        sums[s][0][i] += arch::shuffle_xor(sums[s][0][i], 2);
      }
    }
  }

 private:
  const RecordFormat& format_;
  Int4 dots_[kStrips] = {};
  TokenUnits tokens_[2];
  TokenScales scales_;
};

}  // namespace mixgemm
