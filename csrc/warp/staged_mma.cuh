// A warp's product over its part of a pipeline stage, with ldmatrix and mma.sync.
#pragma once

#include "arch/mma.cuh"
#include "warp/byte_scaler.cuh"
#include "warp/dequantizer.cuh"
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
using WarpAccumulators = Float4[Config::kWarpChannels / kStripChannels][Config::kTokenTiles];

template <class Config>
class StagedFloatProduct {
  static_assert(Config::kWarpDepth == kAtomDepth, "a warp takes one panel of each stage");
  static constexpr int kStrips = Config::kWarpChannels / kStripChannels;
  // Given a whole atom of this many tokens, ptxas loads so far ahead that it runs out of registers.
  static constexpr bool kShortOfRegisters = Config::kTokenTiles >= 16;

 public:
  __device__ StagedFloatProduct(const PackedWeight& weight, int first_strip) {
#pragma unroll
    for (int s = 0; s < kStrips; ++s) dequantize_[s].start(weight, first_strip + s);
  }

  __device__ void multiply(WarpAccumulators<Config>& accumulators, const WarpStage<Config>& stage) {
    AtomCodes<Config::kBits> codes[kStrips];
    stage.load_codes(codes, 0);
#pragma unroll(kShortOfRegisters ? 1 : 2)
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
            Config::Input::mma(accumulators[s][i], weights[j][s], tokens[2 * j], tokens[2 * j + 1]);
      }
    }
  }

  __device__ void finish(WarpAccumulators<Config>&) {}

 private:
  TokenLoader tokens_;
  StagedDequantizer<Config> dequantize_[kStrips];
};

template <class Config>
class StagedInt8Product {
  static_assert(Config::kWarpDepth == kChunkDepth, "a warp takes one panel of each stage");
  static constexpr int kStrips = Config::kWarpChannels / kStripChannels;
  static constexpr int kTiles = Config::kTokenTiles;
  static constexpr bool kHasOffsets = Config::Scales::kHasOffsets;
  using Codes = AtomCodes<Config::kBits>;

 public:
  __device__ StagedInt8Product(const PackedWeight&, int) {}

  __device__ void multiply(WarpAccumulators<Config>& accumulators, const WarpStage<Config>& stage) {
    if constexpr (!Config::kFineGroups) stage.enter_step(0, scalers_);
#pragma unroll(Config::kFineGroups ? 1 : kChunkAtoms)
    for (int atom = 0; atom < kChunkAtoms; ++atom) {
      Codes codes[kStrips];
      stage.load_codes(codes, atom);
      if constexpr (Config::kFineGroups)
        multiply_by_steps(accumulators, stage, codes, atom);
      else
        multiply_atom(stage, codes, atom);
    }
    if constexpr (Config::kDrainsEachChunk && !Config::kFineGroups)
      drain_group(accumulators, stage);
  }

  __device__ void finish(WarpAccumulators<Config>& accumulators) {
    if constexpr (!Config::kDrainsEachChunk) drain(accumulators, [](int) { return Float2{1, 1}; });
  }

 private:
  __device__ void multiply_atom(const WarpStage<Config>& stage, const Codes (&codes)[kStrips],
                                int atom) {
    Word4 weights[2][kStrips];
#pragma unroll
    for (int j = 0; j < 2; ++j)
#pragma unroll
      for (int s = 0; s < kStrips; ++s) weights[j][s] = scalers_[s].fragment(codes[s], 2 * j);
#pragma unroll
    for (int i = 0; i < kTiles; ++i) {
      const Word4 tokens = tokens_.load(stage.panel(), i, atom);
#pragma unroll
      for (int j = 0; j < 2; ++j)
#pragma unroll
        for (int s = 0; s < kStrips; ++s)
          Config::Input::mma(dots_[s][i], weights[j][s], tokens[2 * j], tokens[2 * j + 1]);
    }
  }

  // A group may end after any step. A row of ones gives each token's sum of codes.
  __device__ void multiply_by_steps(WarpAccumulators<Config>& accumulators,
                                    const WarpStage<Config>& stage, const Codes (&codes)[kStrips],
                                    int atom) {
    Word4 tokens[kTiles];
#pragma unroll
    for (int i = 0; i < kTiles; ++i) tokens[i] = tokens_.load(stage.panel(), i, atom);
#pragma unroll
    for (int j = 0; j < kAtomSteps; ++j) {
      const int step = atom * kAtomSteps + j;
      stage.enter_step(step, scalers_);
#pragma unroll
      for (int i = 0; i < kTiles; ++i) {
        if constexpr (kHasOffsets)
          arch::mma_int8(code_sums_[i], kFourOnes, kFourOnes, tokens[i][j]);
#pragma unroll
        for (int s = 0; s < kStrips; ++s)
          arch::mma_int8(dots_[s][i], scalers_[s].unpack(codes[s], j, 0),
                         scalers_[s].unpack(codes[s], j, 1), tokens[i][j]);
      }
      if (stage.may_start_group(step + 1)) drain_group(accumulators, stage);
    }
  }

  __device__ void drain_group(WarpAccumulators<Config>& accumulators,
                              const WarpStage<Config>& stage) {
    drain(accumulators, [&](int tile) { return stage.token_scales(tile); });
  }

  template <class TokenScales>
  __device__ void drain(WarpAccumulators<Config>& accumulators, TokenScales scales_of) {
#pragma unroll
    for (int i = 0; i < kTiles; ++i) {
      const Float2 token_scales = scales_of(i);
#pragma unroll
      for (int s = 0; s < kStrips; ++s) {
        scalers_[s].add(accumulators[s][i], dots_[s][i], code_sums_[i], token_scales);
        dots_[s][i] = {};
      }
      code_sums_[i] = {};
    }
  }

  TokenLoader tokens_;
  ByteScaler<Config> scalers_[kStrips];
  typename Config::Input::Accumulators dots_[kStrips][kTiles] = {};
  Int4 code_sums_[kTiles] = {};
};

}  // namespace mixgemm
