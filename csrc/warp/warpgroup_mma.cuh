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

template <class Sums>
__device__ inline void finish_products(Sums& sums) {
  arch::wgmma_wait<0>();
  arch::pin(sums);
}

template <class Config, class Dequantize, class Reader>
__device__ inline void multiply_floats(WarpgroupSums<Config>& sums, Reader& reader,
                                       const PackedWeight& weight, int first_strip) {
  constexpr int kStrips = kGroupWarpStrips<Config>, kAtoms = Config::kWarpDepth / kAtomDepth;
  constexpr bool kAffine = Config::kMode == ScaleMode::kAffine;
  // Where registers allow, the next atom is loaded before this one is needed.
  constexpr bool kLoadsAhead = kStrips == 1 && Config::kBits == 4 && !Config::kFineGroups &&
                               Config::kRegisters - Config::kWarpTokens / 2 > 72;
  // Two batches are in registers at once. Each must keep the tensor cores busy for a wgmma's
  // latency.
  constexpr int kBatch = kStrips * Config::kWarpTokens > 32 ? 2 : 4;

  Dequantize dequantize[kStrips];
#pragma unroll
  for (int s = 0; s < kStrips; ++s) dequantize[s].start(weight, first_strip + s);
#pragma unroll 1
  for (; reader.has_stage(); reader.advance()) {
    const WarpStage<Config>& stage = reader.stage();
    AtomCodes<Config::kBits> atoms[kAtoms][kStrips];
#pragma unroll
    for (int atom = 0; atom < kAtoms; ++atom) {
      if (atom == 0 || !kLoadsAhead) stage.load_codes(atoms[atom], atom);
      if (kLoadsAhead && atom + 1 < kAtoms) stage.load_codes(atoms[atom + 1], atom + 1);
      const uint64_t panel =
          arch::panel_descriptor(stage.panel()) + atom * Config::kWarpTokens * kPanelBytes / 16;
#pragma unroll
      for (int step = 0; step < kAtomSteps; step += kBatch) {
        Word4 weights[kBatch][kStrips];
#pragma unroll
        for (int j = 0; j < kBatch; ++j) {
          stage.enter_step(atom * kAtomSteps + step + j, dequantize);
#pragma unroll
          for (int s = 0; s < kStrips; ++s) weights[j][s] = dequantize[s](atoms[atom][s], step + j);
        }
        issue_batch<typename Config::Input>(sums, weights, panel + 2 * step);
        // Affine records are decoded with branches, across which ptxas may reuse the registers that
        // a pending wgmma has yet to read.
        if (kAffine && step + kBatch == kAtomSteps)
          arch::wgmma_wait<0>();
        else
          arch::wgmma_wait<1>();
        if (atom == 0 && step == 0) reader.release_previous();
      }
    }
  }
  finish_products(sums);
  reader.release_previous();
}

template <class Config>
class WarpgroupInt8Product {
  static_assert(Config::kWarpDepth == kChunkDepth, "a warpgroup takes one panel of each stage");
  static_assert(Config::kMode != ScaleMode::kAffine, "int8 wgmma is deeper than the least group");
  static constexpr int kStrips = kGroupWarpStrips<Config>;
  using Codes = AtomCodes<Config::kBits>;

 public:
  // One int32 sum runs through all of K.
  template <class Reader>
  __device__ void multiply_whole(WarpgroupSums<Config>& sums, Reader& reader) {
    arch::pin(dots_);
#pragma unroll 1
    for (; reader.has_stage(); reader.advance()) {
      const WarpStage<Config>& stage = reader.stage();
#pragma unroll
      for (int atom = 0; atom < kChunkAtoms; ++atom) {
        Codes codes[kStrips];
        stage.load_codes(codes, atom);
        Word4 weights[2][kStrips];
        unpack(weights, codes);
        issue_batch<int8_t>(dots_, weights,
                            arch::panel_descriptor(stage.panel()) + atom * kAtomSteps);
        arch::wgmma_wait<1>();
        if (atom == 0) reader.release_previous();
      }
    }
    finish_products(dots_);
    reader.release_previous();
    drain(sums, [](int) { return Float2{1, 1}; });
  }

  // Each chunk's sums are scaled. While one warpgroup does that, the others have the tensor cores.
  template <bool TokenScales, class Reader>
  __device__ void multiply_groups(WarpgroupSums<Config>& sums, Reader& reader) {
#pragma unroll 1
    for (; reader.has_stage(); reader.advance()) {
      const WarpStage<Config>& stage = reader.stage();
      Codes codes[kChunkAtoms][kStrips];
#pragma unroll
      for (int atom = 0; atom < kChunkAtoms; ++atom) stage.load_codes(codes[atom], atom);
      stage.enter_step(0, groups_);
      Word4 weights[2 * kChunkAtoms][kStrips];
#pragma unroll
      for (int atom = 0; atom < kChunkAtoms; ++atom) unpack(weights + 2 * atom, codes[atom]);
      issue_batch<int8_t>(dots_, weights, arch::panel_descriptor(stage.panel()), false);
      finish_products(dots_);
      if (!TokenScales) reader.release();
      drain(sums, [&](int tile) { return TokenScales ? stage.token_scales(tile) : Float2{1, 1}; });
      if (TokenScales) reader.release();
    }
  }

 private:
  // An atom is two fragments.
  __device__ void unpack(Word4 (*into)[kStrips], const Codes (&codes)[kStrips]) const {
#pragma unroll
    for (int j = 0; j < 2; ++j)
#pragma unroll
      for (int s = 0; s < kStrips; ++s)
        into[j][s] = groups_[s].unpack.pair_of_steps(codes[s], 2 * j);
  }

  template <class TokenScales>
  __device__ void drain(WarpgroupSums<Config>& sums, TokenScales scales_of) const {
#pragma unroll
    for (int i = 0; i < Config::kTokenTiles; ++i) {
      const Float2 token_scales = scales_of(i);
#pragma unroll
      for (int s = 0; s < kStrips; ++s) groups_[s].add(sums[s][i], dots_[s][i], {}, token_scales);
    }
  }

  IntegerGroup<Config> groups_[kStrips];
  WarpgroupSums<Config, Int4> dots_ = {};
};

// Adds up the stages of a PipelineReader, in the loop that the scales call for.
template <class Config, class Reader>
__device__ inline void multiply_stages(WarpgroupSums<Config>& sums, Reader& reader,
                                       const Problem& problem, int first_strip) {
  if constexpr (!Config::kInteger) {
    arch::pin(sums);
    if (kMayNeedWideScales<Config> && !problem.weight.small_bfloat16_scales)
      multiply_floats<Config, WideDequantizer<Config>>(sums, reader, problem.weight, first_strip);
    else
      multiply_floats<Config, Dequantizer<Config>>(sums, reader, problem.weight, first_strip);
  } else if constexpr (!Config::kGrouped) {
    WarpgroupInt8Product<Config>().multiply_whole(sums, reader);
  } else if (problem.x.block_scales) {
    WarpgroupInt8Product<Config>().template multiply_groups<true>(sums, reader);
  } else {
    WarpgroupInt8Product<Config>().template multiply_groups<false>(sums, reader);
  }
}

}  // namespace mixgemm
