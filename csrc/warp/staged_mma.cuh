// A warp's product over its part of a pipeline stage, with ldmatrix and mma.sync.
#pragma once

#include "arch/mma.cuh"
#include "warp/dequantize.cuh"
#include "warp/integer_scales.cuh"
#include "warp/stage_view.cuh"

namespace mixgemm {

// Four consecutive units of eight tokens, as B operands.
__device__ inline Word4 load_tokens(const uint8_t* panel, int tile, int first_unit) {
  return arch::load_matrices(panel + tile * 8 * kPanelBytes +
                             panel_offset(lane_index() % 8, first_unit + lane_index() / 8));
}

template <class Config>
using WarpSums = Float4[Config::kWarpChannels / kStripChannels][Config::kTokenTiles];

template <class Config, class Dequantize>
class StagedFloatProduct {
  static_assert(Config::kWarpDepth == kAtomDepth, "a warp takes one panel of each stage");
  static constexpr int kStrips = Config::kWarpChannels / kStripChannels;

 public:
  __device__ StagedFloatProduct(const Schedule& schedule, int first_strip) : schedule_(schedule) {
#pragma unroll
    for (int s = 0; s < kStrips; ++s)
      dequantize_[s].start(schedule.problem.weight, first_strip + s);
  }

  __device__ void multiply(WarpSums<Config>& sums, const WarpStage& stage) {
    AtomCodes<Config::kBits> codes[kStrips];
    stage.load_codes(codes, 0);
#pragma unroll
    for (int step = 0; step < kAtomSteps; step += 2) {
      Word4 weights[2][kStrips];
#pragma unroll
      for (int j = 0; j < 2; ++j) {
        stage.enter_step<Config>(schedule_, step + j, dequantize_);
#pragma unroll
        for (int s = 0; s < kStrips; ++s) weights[j][s] = dequantize_[s](codes[s], step + j);
      }
#pragma unroll
      for (int i = 0; i < Config::kTokenTiles; ++i) {
        const Word4 tokens = load_tokens(stage.panel, i, 2 * step);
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
  const Schedule& schedule_;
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
  __device__ StagedInt8Product(const Schedule& schedule, int) : schedule_(schedule) {}

  __device__ void multiply(WarpSums<Config>& sums, const WarpStage& stage) {
    if constexpr (!kAffine) stage.enter_step<Config>(schedule_, 0, groups_);
#pragma unroll(kAffine ? 1 : kChunkAtoms)
    for (int atom = 0; atom < kChunkAtoms; ++atom) {
      Codes codes[kStrips];
      stage.load_codes(codes, atom);
      if constexpr (kAffine)
        multiply_by_steps(sums, stage, codes, atom);
      else
        multiply_atom(stage, codes, atom);
    }
    if constexpr (Config::kGrouped && !kAffine) drain(sums, stage.scales);
  }

  __device__ void finish(WarpSums<Config>& sums) {
    if constexpr (!Config::kGrouped) drain(sums, nullptr);
  }

 private:
  __device__ void multiply_atom(const WarpStage& stage, const Codes (&codes)[kStrips], int atom) {
    Word4 weights[2][kStrips];
#pragma unroll
    for (int j = 0; j < 2; ++j)
#pragma unroll
      for (int s = 0; s < kStrips; ++s)
        weights[j][s] = groups_[s].unpack.pair_of_steps(codes[s], 2 * j);
#pragma unroll
    for (int i = 0; i < kTiles; ++i) {
      const Word4 tokens = load_tokens(stage.panel, i, atom * kAtomSteps);
#pragma unroll
      for (int j = 0; j < 2; ++j)
#pragma unroll
        for (int s = 0; s < kStrips; ++s)
          arch::mma_int8(dots_[s][i], weights[j][s], tokens[2 * j], tokens[2 * j + 1]);
    }
  }

  // A group may end after any step. A row of ones gives each token's sum of codes.
  __device__ void multiply_by_steps(WarpSums<Config>& sums, const WarpStage& stage,
                                    const Codes (&codes)[kStrips], int atom) {
    Word4 tokens[kTiles];
#pragma unroll
    for (int i = 0; i < kTiles; ++i) tokens[i] = load_tokens(stage.panel, i, atom * kAtomSteps);
#pragma unroll
    for (int j = 0; j < kAtomSteps; ++j) {
      const int step = atom * kAtomSteps + j;
      stage.enter_step<Config>(schedule_, step, groups_);
#pragma unroll
      for (int i = 0; i < kTiles; ++i) {
        arch::mma_int8(totals_[i], kFourOnes, kFourOnes, tokens[i][j]);
#pragma unroll
        for (int s = 0; s < kStrips; ++s)
          arch::mma_int8(dots_[s][i], groups_[s].unpack(codes[s], j, 0),
                         groups_[s].unpack(codes[s], j, 1), tokens[i][j]);
      }
      if (step == kChunkSteps - 1 || stage.starts_group(schedule_, step + 1))
        drain(sums, stage.scales);
    }
  }

  __device__ void drain(WarpSums<Config>& sums, const float* block_scales) {
#pragma unroll
    for (int i = 0; i < kTiles; ++i) {
      const Float2 token_scales = load_token_scales(block_scales, i);
#pragma unroll
      for (int s = 0; s < kStrips; ++s) {
        groups_[s].add(sums[s][i], dots_[s][i], totals_[i], token_scales);
        dots_[s][i] = {};
      }
      totals_[i] = {};
    }
  }

  const Schedule& schedule_;
  IntegerGroup<Config> groups_[kStrips];
  Int4 dots_[kStrips][kTiles] = {};
  Int4 totals_[kTiles] = {};
};

}  // namespace mixgemm
