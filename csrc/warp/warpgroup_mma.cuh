// A warpgroup's product over its part of a pipeline stage. Weights are unpacked in registers, as
// the A operand, while the tensor cores work on the batch before.
#pragma once

#include "arch/wgmma.cuh"
#include "warp/dequantize.cuh"
#include "warp/integer_scales.cuh"
#include "warp/stage_view.cuh"

namespace mixgemm {

// The strips of each warp; the group's four warps take consecutive ones.
template <class Config>
inline constexpr int kGroupWarpStrips = Config::kWarpChannels / (4 * kStripChannels);

template <class Config, class Cell = Float4>
using WarpgroupSums = Cell[kGroupWarpStrips<Config>][Config::kTokenTiles];

// Starts the products of a batch of fragments, each 32 bytes further along the panel.
template <class T, class Cell, int Batch, int Strips, int Tiles>
__device__ inline void issue_batch(Cell (&sums)[Strips][Tiles], Word4 (&weights)[Batch][Strips],
                                   uint64_t panel, bool add = true) {
  arch::pin(weights);
  arch::wgmma_fence();
#pragma unroll
  for (int j = 0; j < Batch; ++j)
#pragma unroll
    for (int s = 0; s < Strips; ++s)
      arch::wgmma<T>(sums[s], weights[j][s], panel + 2 * j, add || j > 0);
  arch::wgmma_commit();
}

template <class Config, class Dequantize>
class WarpgroupFloatProduct {
  static constexpr int kStrips = kGroupWarpStrips<Config>;
  static constexpr int kAtoms = Config::kWarpDepth / kAtomDepth;
  static constexpr bool kLoadsAhead =
      kStrips == 1 && Config::kBits == 4 && Config::kRegisters - Config::kWarpTokens / 2 > 72;
  // Two batches are in registers at once. Each must keep the tensor cores busy for a wgmma's
  // latency.
  static constexpr int kBatch = kStrips * Config::kWarpTokens > 32 ? 2 : 4;

 public:
  __device__ WarpgroupFloatProduct(const Schedule& schedule, int first_strip)
      : schedule_(schedule) {
#pragma unroll
    for (int s = 0; s < kStrips; ++s)
      dequantize_[s].start(schedule.problem.weight, first_strip + s);
  }

  // Calls `release_previous` as soon as the stage before this one is no longer read.
  template <class Release>
  __device__ void multiply(WarpgroupSums<Config>& sums, const WarpStage& stage,
                           Release release_previous) {
    AtomCodes<Config::kBits> atoms[kAtoms][kStrips];
#pragma unroll
    for (int atom = 0; atom < kAtoms; ++atom) {
      // Where registers allow, the next atom is loaded before this one is needed.
      if (atom == 0 || !kLoadsAhead) stage.load_codes(atoms[atom], atom);
      if (kLoadsAhead && atom + 1 < kAtoms) stage.load_codes(atoms[atom + 1], atom + 1);
      const uint64_t panel =
          arch::panel_descriptor(stage.panel) + atom * Config::kWarpTokens * kPanelBytes / 16;
#pragma unroll
      for (int step = 0; step < kAtomSteps; step += kBatch) {
        Word4 weights[kBatch][kStrips];
#pragma unroll
        for (int j = 0; j < kBatch; ++j) {
          stage.enter_step<Config>(schedule_, atom * kAtomSteps + step + j, dequantize_);
#pragma unroll
          for (int s = 0; s < kStrips; ++s)
            weights[j][s] = dequantize_[s](atoms[atom][s], step + j);
        }
        issue_batch<typename Config::Input>(sums, weights, panel + 2 * step);
        // Affine records are decoded with branches, across which ptxas may reuse the registers that
        // a pending wgmma has yet to read.
        if (Config::kMode == ScaleMode::kAffine && step + kBatch == kAtomSteps)
          arch::wgmma_wait<0>();
        else
          arch::wgmma_wait<1>();
        if (atom == 0 && step == 0) release_previous();
      }
    }
  }

  __device__ void finish(WarpgroupSums<Config>& sums) {
    arch::wgmma_wait<0>();
    arch::pin(sums);
  }

 private:
  const Schedule& schedule_;
  Dequantize dequantize_[kStrips];
};

template <class Config>
class WarpgroupInt8Product {
  static_assert(Config::kWarpDepth == kChunkDepth, "a warpgroup takes one panel of each stage");
  static_assert(Config::kMode != ScaleMode::kAffine, "int8 wgmma is deeper than the least group");
  static constexpr int kStrips = kGroupWarpStrips<Config>;

 public:
  __device__ WarpgroupInt8Product(const Schedule& schedule, int) : schedule_(schedule) {
    arch::pin(dots_);
  }

  template <class Release>
  __device__ void multiply(WarpgroupSums<Config>& sums, const WarpStage& stage,
                           Release release_previous) {
    if constexpr (Config::kGrouped) release_previous();
    stage.enter_step<Config>(schedule_, 0, groups_);
#pragma unroll
    for (int atom = 0; atom < kChunkAtoms; ++atom) {
      AtomCodes<Config::kBits> codes[kStrips];
      stage.load_codes(codes, atom);
      Word4 weights[2][kStrips];
#pragma unroll
      for (int j = 0; j < 2; ++j)
#pragma unroll
        for (int s = 0; s < kStrips; ++s)
          weights[j][s] = groups_[s].unpack.pair_of_steps(codes[s], 2 * j);
      issue_batch<int8_t>(dots_, weights, arch::panel_descriptor(stage.panel) + atom * kAtomSteps,
                          !Config::kGrouped || atom > 0);
      if constexpr (!Config::kGrouped) {
        arch::wgmma_wait<1>();
        if (atom == 0) release_previous();
      }
    }
    // While one warpgroup scales its sums, the others have the tensor cores.
    if constexpr (Config::kGrouped) {
      wait_for_dots();
      if (stage.scales)
        drain(sums, stage.scales);
      else
        drain(sums, nullptr);
    }
  }

  __device__ void finish(WarpgroupSums<Config>& sums) {
    if constexpr (!Config::kGrouped) {
      wait_for_dots();
      drain(sums, nullptr);
    }
  }

 private:
  __device__ void wait_for_dots() {
    arch::wgmma_wait<0>();
    arch::pin(dots_);
  }

  __device__ void drain(WarpgroupSums<Config>& sums, const float* block_scales) const {
#pragma unroll
    for (int i = 0; i < Config::kTokenTiles; ++i) {
      const Float2 token_scales = load_token_scales(block_scales, i);
#pragma unroll
      for (int s = 0; s < kStrips; ++s) groups_[s].add(sums[s][i], dots_[s][i], {}, token_scales);
    }
  }

  const Schedule& schedule_;
  IntegerGroup<Config> groups_[kStrips];
  WarpgroupSums<Config, Int4> dots_ = {};
};

}  // namespace mixgemm
