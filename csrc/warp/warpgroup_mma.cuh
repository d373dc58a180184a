// A warpgroup's product over its part of a pipeline stage. Weights are unpacked in registers, as
// the A operand, while the tensor cores work on the batch before.
#pragma once

#include "arch/tma.cuh"
#include "arch/wgmma.cuh"
#include "warp/byte_scaler.cuh"
#include "warp/dequantizer.cuh"
#include "warp/stage_view.cuh"

namespace mixgemm {

// The strips of each warp; the warpgroup's four warps take consecutive ones.
template <class Config>
inline constexpr int kWgmmaWarpStrips = Config::kWarpChannels / (4 * kStripChannels);

template <class Config, class Cell = Float4>
using WarpgroupAccumulators = Cell[kWgmmaWarpStrips<Config>][Config::kTokenTiles];

// Starts the products of a batch of fragments, each 32 bytes further along the panel.
template <class T, class Cell, int Batch, int Strips, int Tiles>
__device__ inline void issue_batch(Cell (&accumulators)[Strips][Tiles],
                                   Word4 (&weights)[Batch][Strips], uint64_t panel,
                                   bool add = true) {
  arch::pin(weights);
  arch::wgmma_fence();
#pragma unroll
  for (int j = 0; j < Batch; ++j)
#pragma unroll
    for (int s = 0; s < Strips; ++s)
      arch::wgmma<T>(accumulators[s], weights[j][s], panel + 2 * j, add || j > 0);
  arch::wgmma_commit();
}

template <class Sums>
__device__ inline void finish_products(Sums& accumulators) {
  arch::wgmma_wait<0>();
  arch::pin(accumulators);
}

template <class Config, class Reader>
__device__ inline void multiply_floats(WarpgroupAccumulators<Config>& accumulators, Reader& reader,
                                       const PackedWeight& weight, int first_strip) {
  constexpr int kStrips = kWgmmaWarpStrips<Config>, kAtoms = Config::kWarpDepth / kAtomDepth;
  // Where registers allow, the next atom is loaded before this one is needed.
  constexpr bool kLoadsAhead = kStrips == 1 && Config::kBits <= 4 && !Config::kFineGroups &&
                               Config::kRegisters - Config::kWarpTokens / 2 > 72;
  // Two batches are in registers at once. Each must keep the tensor cores busy for a wgmma's
  // latency.
  constexpr int kBatch = kStrips * Config::kWarpTokens > 32 ? 2 : 4;

  Word4 batches[2][kBatch][kStrips];
  StagedDequantizer<Config> dequantize[kStrips];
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
        auto& weights = batches[(atom * kAtomSteps + step) / kBatch % 2];
#pragma unroll
        for (int j = 0; j < kBatch; ++j) {
          stage.enter_step(atom * kAtomSteps + step + j, dequantize);
#pragma unroll
          for (int s = 0; s < kStrips; ++s) weights[j][s] = dequantize[s](atoms[atom][s], step + j);
        }
        issue_batch<typename Config::Element>(accumulators, weights, panel + 2 * step);
        // Across a branch, ptxas may reuse the registers that a pending wgmma has yet to read.
        if (Config::Scales::kDecodedWithBranches && step + kBatch == kAtomSteps)
          arch::wgmma_wait<0>();
        else
          arch::wgmma_wait<1>();
        if (atom == 0 && step == 0) reader.release_previous();
      }
    }
  }
  finish_products(accumulators);
  reader.release_previous();
}

template <class Config>
class WarpgroupByteProduct {
  static_assert(Config::kWarpDepth == kChunkDepth, "a warpgroup takes one panel of each stage");
  static_assert(!Config::kFineGroups || Config::Scales::kMinGroupDepth == kSmallGroupDepth,
                "a wgmma is 32 columns deep");
  static constexpr int kStrips = kWgmmaWarpStrips<Config>;
  using Codes = AtomCodes<Config::kBits>;
  // Token scales and float32 weight scales are first used while draining, and in grouped kernels
  // ptxas moves the conversion of 16-bit scales there too. Their loads from the stage are known to
  // be complete only once the next wgmma has overwritten what they were multiplied with.
  static constexpr bool kReleasesLate = Config::Input::kBlockScales ||
                                        Config::Scales::kFloat32Scales ||
                                        (Config::Scheduler::kGrouped && Config::kGroupScales);

 public:
  // One int32 accumulator runs through all of K.
  template <class Reader>
  __device__ void multiply_whole(WarpgroupAccumulators<Config>& accumulators, Reader& reader) {
    Word4 batches[kChunkAtoms][2][kStrips];
    arch::pin(dots_);
#pragma unroll 1
    for (; reader.has_stage(); reader.advance()) {
      const WarpStage<Config>& stage = reader.stage();
#pragma unroll
      for (int atom = 0; atom < kChunkAtoms; ++atom) {
        Codes codes[kStrips];
        stage.load_codes(codes, atom);
        auto& weights = batches[atom];
        unpack(weights, codes);
        issue_batch<typename Config::Element>(
            dots_, weights, arch::panel_descriptor(stage.panel()) + atom * kAtomSteps);
        arch::wgmma_wait<1>();
        if (atom == 0) reader.release_previous();
      }
    }
    finish_products(dots_);
    reader.release_previous();
    drain(accumulators, [](int) { return Float2{1, 1}; });
  }

  // Each chunk's accumulators are scaled. While one warpgroup does that, the others have the tensor
  // cores.
  template <class Reader>
  __device__ void multiply_groups(WarpgroupAccumulators<Config>& accumulators, Reader& reader) {
    if (!reader.has_stage()) return;
    const WarpStage<Config>& stage = reader.stage();
#pragma unroll 1
    for (bool more = true; more;) {
      Codes codes[kChunkAtoms][kStrips];
#pragma unroll
      for (int atom = 0; atom < kChunkAtoms; ++atom) stage.load_codes(codes[atom], atom);
      stage.enter_step(0, scalers_);
      Word4 weights[2 * kChunkAtoms][kStrips];
#pragma unroll
      for (int atom = 0; atom < kChunkAtoms; ++atom) unpack(weights + 2 * atom, codes[atom]);
      issue_batch<typename Config::Element>(dots_, weights, arch::panel_descriptor(stage.panel()),
                                            false);
      if constexpr (kReleasesLate) reader.release_previous();
      // The wait for the next stage and its addresses cost nothing while the wgmma runs.
      const WarpStage<Config> multiplied = stage;
      reader.advance();
      more = reader.has_stage();
      if (more) reader.stage();
      finish_products(dots_);
      if constexpr (!kReleasesLate) reader.release_previous();
      drain(accumulators, [&](int tile) { return multiplied.token_scales(tile); });
    }
    if constexpr (kReleasesLate) {
      arch::fence_async_proxy();
      reader.release_previous();
    }
  }

  // The same for groups of 32 or 64 columns, which are that many `Fragments`.
  template <int Fragments, class Reader>
  __device__ void multiply_small_groups(WarpgroupAccumulators<Config>& accumulators,
                                        Reader& reader) {
#pragma unroll 1
    for (; reader.has_stage(); reader.advance()) {
      const WarpStage<Config>& stage = reader.stage();
      Codes codes[kStrips];
#pragma unroll
      for (int step = 0; step < kChunkSteps; step += 2 * Fragments) {
        if (step % kAtomSteps == 0) stage.load_codes(codes, step / kAtomSteps);
        stage.enter_step(step, scalers_);
        Word4 weights[Fragments][kStrips];
#pragma unroll
        for (int j = 0; j < Fragments; ++j)
#pragma unroll
          for (int s = 0; s < kStrips; ++s)
            weights[j][s] = scalers_[s].fragment(codes[s], step % kAtomSteps + 2 * j);
        issue_batch<typename Config::Element>(dots_, weights,
                                              arch::panel_descriptor(stage.panel()) + step, false);
        if (step == 0) reader.release_previous();
        finish_products(dots_);
        drain(accumulators, [&](int tile) { return stage.token_scales(tile); });
      }
    }
    arch::fence_async_proxy();
    reader.release_previous();
  }

 private:
  // An atom is two fragments.
  __device__ void unpack(Word4 (*into)[kStrips], const Codes (&codes)[kStrips]) const {
#pragma unroll
    for (int j = 0; j < 2; ++j)
#pragma unroll
      for (int s = 0; s < kStrips; ++s) into[j][s] = scalers_[s].fragment(codes[s], 2 * j);
  }

  template <class TokenScales>
  __device__ void drain(WarpgroupAccumulators<Config>& accumulators, TokenScales scales_of) const {
#pragma unroll
    for (int i = 0; i < Config::kTokenTiles; ++i) {
      const Float2 token_scales = scales_of(i);
#pragma unroll
      for (int s = 0; s < kStrips; ++s)
        scalers_[s].add(accumulators[s][i], dots_[s][i], {}, token_scales);
    }
  }

  ByteScaler<Config> scalers_[kStrips];
  WarpgroupAccumulators<Config, typename Config::Input::Accumulators> dots_ = {};
};

// Adds up the stages of a PipelineReader, in the loop that the scales call for.
template <class Config, class Reader>
__device__ inline void multiply_stages(WarpgroupAccumulators<Config>& accumulators, Reader& reader,
                                       const PackedWeight& weight, int first_strip) {
  if constexpr (!Config::Input::kQuantized) {
    arch::pin(accumulators);
    multiply_floats<Config>(accumulators, reader, weight, first_strip);
  } else if constexpr (Config::kFineGroups) {
    WarpgroupByteProduct<Config> product;
    if (weight.group_size == kAtomDepth)
      product.template multiply_small_groups<2>(accumulators, reader);
    else
      product.template multiply_small_groups<1>(accumulators, reader);
  } else if constexpr (Config::kDrainsEachChunk) {
    WarpgroupByteProduct<Config>().multiply_groups(accumulators, reader);
  } else {
    WarpgroupByteProduct<Config>().multiply_whole(accumulators, reader);
  }
}

}  // namespace mixgemm
