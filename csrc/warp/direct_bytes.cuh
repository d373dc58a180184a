// A warp's product of streamed weights and 8-bit activations, on tensor cores or with DP4A. The
// activations are in global memory, or in shared memory if the block quantized them itself.
#pragma once

#include "warp/byte_scaler.cuh"
#include "warp/dequantizer.cuh"
#include "warp/weight_stream.cuh"

namespace mixgemm {

// One token's unit of each atom of a chunk: lane t of a quad takes step t, to match by_units.
class TokenUnits {
 public:
  __device__ void bind(const Activations& x, const WorkTile& work, int token) {
    row_ = static_cast<const uint8_t*>(x.data) + work.input_row(token) * x.stride +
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

// The block scales of two neighbouring tokens, or ones past the last token. In a grouped product
// their rows need not be an aligned pair.
template <bool Grouped>
class TokenScales {
 public:
  __device__ void bind(const Activations& x, const WorkTile& work, int even_token) {
    const int token = work.first_token + even_token;
    stride_ = block_scale_stride(work.all_tokens);
    const int row = Grouped ? work.input_row(even_token) : token;
    scales_ = token < work.end_token ? x.block_scales + row : nullptr;
    if constexpr (Grouped) to_next_ = work.input_row(even_token + 1) - row;
  }

  __device__ Float2 load(int chunk) const {
    if (!scales_) return {1, 1};
    const float* scales = scales_ + int64_t{chunk} * stride_;
    return Grouped ? Float2{scales[0], scales[to_next_]} : *reinterpret_cast<const Float2*>(scales);
  }

 private:
  const float* scales_;
  int stride_, to_next_ = 1;
};

template <class Config>
class DirectByteProduct {
  static_assert(!Config::kFineGroups || Config::Scales::kMinGroupDepth == kSmallGroupDepth,
                "each MMA here draws on a whole atom, or half of one");
  static constexpr int kStrips = kWarpStrips<Config>;
  static constexpr int kTiles = Config::kTokenTiles;

 public:
  static constexpr OutputScaling kOutputScaling = staged_output_scaling<Config>();

  struct Inputs {
    Word4 units[kTiles][kChunkAtoms];
    Float2 scales[kTiles];
  };

  Float4 accumulators[kStrips][kTiles] = {};

  __device__ DirectByteProduct(const PackedWeight& weight, int) : format_(weight.format) {}

  __device__ void bind(const Activations& x, const WorkTile& work) {
#pragma unroll
    for (int i = 0; i < kTiles; ++i) {
      tokens_[i].bind(x, work, 8 * i + quad_index());
      scales_[i].bind(x, work, 8 * i + 2 * lane_in_quad());
    }
  }

  __device__ void load(Inputs& into, int chunk) const {
#pragma unroll
    for (int i = 0; i < kTiles; ++i) {
      tokens_[i].load(into.units[i], chunk);
      into.scales[i] = Config::Input::kBlockScales ? scales_[i].load(chunk) : Float2{1, 1};
    }
  }

  __device__ void multiply(const WeightChunk<Config>& weights, const Inputs& x) {
#pragma unroll
    for (int s = 0; s < kStrips; ++s) {
      if constexpr (Config::kFineGroups) {
#pragma unroll
        for (int a = 0; a < kChunkAtoms; ++a) multiply_small_groups(weights, x, s, a);
      } else {
        multiply_chunk(weights, x, s);
      }
    }
  }

  __device__ void finish() {
    if constexpr (!Config::kDrainsEachChunk) {
#pragma unroll
      for (int s = 0; s < kStrips; ++s)
#pragma unroll
        for (int i = 0; i < kTiles; ++i)
          ByteScaler<Config>().add(accumulators[s][i], dots_[s][i], {}, {1, 1});
    }
  }

 private:
  __device__ void multiply_chunk(const WeightChunk<Config>& weights, const Inputs& x, int s) {
    ByteScaler<Config> scaler;
    scaler.set_group(weights.records[s][0], format_);
#pragma unroll
    for (int step = 0; step < kChunkSteps; step += 2) {
      const int a = step / kAtomSteps, j = step % kAtomSteps;
      const auto fragment = scaler.fragment(weights.codes[s][a], j);
#pragma unroll
      for (int i = 0; i < kTiles; ++i)
        Config::Input::mma(dots_[s][i], fragment, x.units[i][a][j], x.units[i][a][j + 1]);
    }
    if constexpr (Config::kDrainsEachChunk) {
#pragma unroll
      for (int i = 0; i < kTiles; ++i) {
        scaler.add(accumulators[s][i], dots_[s][i], {}, x.scales[i]);
        dots_[s][i] = {};
      }
    }
  }

  // Lanes 0 and 1 of a quad hold the atom's first 32 columns, and lanes 2 and 3 the others. So the
  // MMAs run once for each half, with zeros for the other half's activations.
  __device__ void multiply_small_groups(const WeightChunk<Config>& weights, const Inputs& x, int s,
                                        int a) {
    ByteScaler<Config> scaler;
    scaler.set_group(weights.records[s][a], format_);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const uint32_t keep = lane_in_quad() / 2 == half ? ~0u : 0u;
      const ByteScaler<Config> group = scaler.of_lane(2 * half);
#pragma unroll
      for (int i = 0; i < kTiles; ++i) {
        typename Config::Input::Accumulators dots = {};
#pragma unroll
        for (int j = 0; j < kAtomSteps; j += 2)
          Config::Input::mma(dots, scaler.fragment(weights.codes[s][a], j), x.units[i][a][j] & keep,
                             x.units[i][a][j + 1] & keep);
        group.add(accumulators[s][i], dots, {}, x.scales[i]);
      }
    }
  }

  const RecordFormat& format_;
  typename Config::Input::Accumulators dots_[kStrips][kTiles] = {};
  TokenUnits tokens_[kTiles];
  TokenScales<Config::Scheduler::kGrouped> scales_[kTiles];
};

// A lane multiplies its own step for both tokens, so groups of any size keep their own
// accumulators.
template <class Config>
class Dp4aProduct {
  static_assert(Config::kWarpTokens == 2, "the accumulators are laid out as an MMA's for one lane");
  static constexpr int kStrips = kWarpStrips<Config>;
  static constexpr bool kHasOffsets = Config::Scales::kHasOffsets;

 public:
  static constexpr OutputScaling kOutputScaling = staged_output_scaling<Config>();

  struct Inputs {
    Word4 units[2][kChunkAtoms];
    Float2 scales;
  };

  Float4 accumulators[kStrips][1] = {};

  __device__ Dp4aProduct(const PackedWeight& weight, int) : format_(weight.format) {}

  __device__ void bind(const Activations& x, const WorkTile& work) {
    tokens_[0].bind(x, work, 0);
    tokens_[1].bind(x, work, 1);
    scales_.bind(x, work, 0);
  }

  __device__ void load(Inputs& into, int chunk) const {
    tokens_[0].load(into.units[0], chunk);
    tokens_[1].load(into.units[1], chunk);
    into.scales = Config::Input::kBlockScales ? scales_.load(chunk) : Float2{1, 1};
  }

  __device__ void multiply(const WeightChunk<Config>& weights, const Inputs& x) {
#pragma unroll
    for (int s = 0; s < kStrips; ++s) {
      ByteScaler<Config> scaler;
#pragma unroll
      for (int a = 0; a < kChunkAtoms; ++a) {
        if (Config::kFineGroups || a == 0) scaler.set_group(weights.records[s][a], format_);
        Int4 code_sums = {};
#pragma unroll
        for (int j = 0; j < 4; ++j)
#pragma unroll
          for (int i = 0; i < 4; ++i) {
            const uint32_t word = x.units[i % 2][a][j];
            dots_[s][i] =
                arch::dp4a(scaler.unpack(weights.codes[s][a], j, i / 2), word, dots_[s][i]);
            if (kHasOffsets && i < 2) code_sums[i] = arch::dp4a(kFourOnes, word, code_sums[i]);
          }
        if (Config::kFineGroups || (Config::kDrainsEachChunk && a == kChunkAtoms - 1)) {
          scaler.add(accumulators[s][0], dots_[s], code_sums, x.scales);
          dots_[s] = {};
        }
      }
    }
  }

  // Adds up the quad's four steps.
  __device__ void finish() {
#pragma unroll
    for (int s = 0; s < kStrips; ++s) {
      if constexpr (!Config::kDrainsEachChunk)
        ByteScaler<Config>().add(accumulators[s][0], dots_[s], {}, {1, 1});
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        accumulators[s][0][i] += arch::shuffle_xor(accumulators[s][0][i], 1);
        accumulators[s][0][i] += arch::shuffle_xor(accumulators[s][0][i], 2);
      }
    }
  }

 private:
  const RecordFormat& format_;
  Int4 dots_[kStrips] = {};
  TokenUnits tokens_[2];
  TokenScales<Config::Scheduler::kGrouped> scales_;
};

}  // namespace mixgemm
