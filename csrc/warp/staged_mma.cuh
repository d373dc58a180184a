// A warp's product over its part of a pipeline stage, with ldmatrix and mma.sync.
#pragma once

#include "arch/mma.cuh"
#include "warp/dequantize.cuh"
#include "warp/integer_scales.cuh"
#include "warp/stage_view.cuh"

namespace mixgemm {

class TokenLoader {
 public:
  // One half of a panel's row for eight tokens, as B operands.
  __device__ Word4 load(const uint8_t* panel, int tile, int half) const {
    return arch::load_matrices(panel + tile * 8 * kPanelBytes + (row_at_ ^ half * kPanelBytes / 2));
  }

 private:
  int row_at_ = in_register(panel_offset(lane_index() % 8, lane_index() / 8));
};

template <class Config>
using WarpSums = Float4[Config::kWarpChannels / kStripChannels][Config::kTokenTiles];

template <class Config, class Dequantize>
class StagedFloatProduct {
  static_assert(Config::kWarpDepth == kAtomDepth, "a warp takes one panel of each stage");
  static constexpr int kStrips = Config::kWarpChannels / kStripChannels;
  // Given a whole atom of this many tokens, ptxas loads so far ahead that it runs out of registers.
  static constexpr bool kCrowded = Config::kTokenTiles >= 16;

 public:
  __device__ StagedFloatProduct(const PackedWeight& weight, int first_strip) {
#pragma unroll
    for (int s = 0; s < kStrips; ++s) dequantize_[s].start(weight, first_strip + s);
  }

  __device__ void multiply(WarpSums<Config>& sums, const WarpStage<Config>& stage) {
    AtomCodes<Config::kBits> codes[kStrips];
    stage.load_codes(codes, 0);
#pragma unroll(kCrowded ? 1 : 2)
    for (int step = 0; step < kAtomSteps; step += 2) {
      Word4 weights[2][kStrips];
#pragma unroll
      for (int j = 0; j < 2; ++j) {
        stage.enter_step(step + j, dequantize_);
#pragma unroll
        for (int s = 0; s < kStrips; ++s) weights[j][s] = dequantize_[s](codes[s], j);
      }
#pragma unroll
      for (int s = 0; s < kStrips; ++s) codes[s].drop_two_steps();
#pragma unroll
      for (int i = 0; i < Config::kTokenTiles; ++i) {
        const Word4 tokens = tokens_.load(stage.panel(), i, step / 2);
#pragma unroll
        for (int j = 0; j < 2; ++j)
#pragma unroll
          for (int s = 0; s < kStrips; ++s)
            arch::mma<typename Config::Input>(sums[s][i], weights[j][s], tokens[2 * j],
                                              tokens[2 * j + 1]);
      }
    }
  }

  __device__ void finish(WarpSums<Config>&) {}

 private:
  TokenLoader tokens_;
  Dequantize dequantize_[kStrips];
};

template <class Config>
class StagedInt8Product {
  static_assert(Config::kWarpDepth == kChunkDepth, "a warp takes one panel of each stage");
  static constexpr int kStrips = Config::kWarpChannels / kStripChannels;
  static constexpr int kTiles = Config::kTokenTiles;
  static constexpr bool kAffine = Config::kMode == ScaleMode::kAffine;
  using Codes = AtomCodes<Config::kBits>;

 public:
  __device__ StagedInt8Product(const PackedWeight&, int) {}

  __device__ void multiply(WarpSums<Config>& sums, const WarpStage<Config>& stage) {
    if constexpr (!kAffine) stage.enter_step(0, groups_);
#pragma unroll(kAffine ? 1 : kChunkAtoms)
    for (int atom = 0; atom < kChunkAtoms; ++atom) {
      Codes codes[kStrips];
      stage.load_codes(codes, atom);
      if constexpr (kAffine)
        multiply_by_steps(sums, stage, codes, atom);
      else
        multiply_atom(stage, codes, atom);
    }
    if constexpr (Config::kGrouped && !kAffine) drain_group(sums, stage);
  }

  __device__ void finish(WarpSums<Config>& sums) {
    if constexpr (!Config::kGrouped) drain(sums, [](int) { return Float2{1, 1}; });
  }

 private:
  __device__ void multiply_atom(const WarpStage<Config>& stage, const Codes (&codes)[kStrips],
                                int atom) {
    Word4 weights[2][kStrips];
#pragma unroll
    for (int j = 0; j < 2; ++j)
#pragma unroll
      for (int s = 0; s < kStrips; ++s)
        weights[j][s] = groups_[s].unpack.pair_of_steps(codes[s], 2 * j);
#pragma unroll
    for (int i = 0; i < kTiles; ++i) {
      const Word4 tokens = tokens_.load(stage.panel(), i, atom);
#pragma unroll
      for (int j = 0; j < 2; ++j)
#pragma unroll
        for (int s = 0; s < kStrips; ++s)
          arch::mma_int8(dots_[s][i], weights[j][s], tokens[2 * j], tokens[2 * j + 1]);
    }
  }

  // A group may end after any step. A row of ones gives each token's sum of codes.
  __device__ void multiply_by_steps(WarpSums<Config>& sums, const WarpStage<Config>& stage,
                                    const Codes (&codes)[kStrips], int atom) {
    Word4 tokens[kTiles];
#pragma unroll
    for (int i = 0; i < kTiles; ++i) tokens[i] = tokens_.load(stage.panel(), i, atom);
#pragma unroll
    for (int j = 0; j < kAtomSteps; ++j) {
      const int step = atom * kAtomSteps + j;
      stage.enter_step(step, groups_);
#pragma unroll
      for (int i = 0; i < kTiles; ++i) {
        arch::mma_int8(totals_[i], kFourOnes, kFourOnes, tokens[i][j]);
#pragma unroll
        for (int s = 0; s < kStrips; ++s)
          arch::mma_int8(dots_[s][i], groups_[s].unpack(codes[s], j, 0),
                         groups_[s].unpack(codes[s], j, 1), tokens[i][j]);
      }
      if (step == kChunkSteps - 1 || stage.starts_group(step + 1)) drain_group(sums, stage);
    }
  }

  __device__ void drain_group(WarpSums<Config>& sums, const WarpStage<Config>& stage) {
    drain(sums, [&](int tile) {
      return stage.has_token_scales() ? stage.token_scales(tile) : Float2{1, 1};
    });
  }

  template <class TokenScales>
  __device__ void drain(WarpSums<Config>& sums, TokenScales scales_of) {
#pragma unroll
    for (int i = 0; i < kTiles; ++i) {
      const Float2 token_scales = scales_of(i);
#pragma unroll
      for (int s = 0; s < kStrips; ++s) {
        groups_[s].add(sums[s][i], dots_[s][i], totals_[i], token_scales);
        dots_[s][i] = {};
      }
      totals_[i] = {};
    }
  }

  TokenLoader tokens_;
  IntegerGroup<Config> groups_[kStrips];
  Int4 dots_[kStrips][kTiles] = {};
  Int4 totals_[kTiles] = {};
};

}  // namespace mixgemm
