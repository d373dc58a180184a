// A warpgroup's product with int8 activations, or with FP8 ones and small groups. Scales apply to
// the accumulators.
#pragma once

#include "arch/tma.cuh"
#include "warp/byte_scaler.cuh"
#include "warp/stage_view.cuh"
#include "warp/warpgroup_batch.cuh"

namespace mixgemm {

template <class Config>
class WarpgroupByteProduct {
  static_assert(Config::kWarpDepth == kChunkDepth, "a warpgroup takes one panel of each stage");
  static_assert(!Config::kFineGroups || Config::Scales::kMinGroupDepth == kSmallGroupDepth,
                "a wgmma is 32 columns deep");
  static constexpr int kStrips = kWgmmaWarpStrips<Config>;
  using Codes = AtomCodes<Config::kBits>;

 public:
  // One int32 accumulator runs through all of K.
  template <class Reader>
  __device__ void multiply_whole(WarpgroupAccumulators<Config>& accumulators, Reader& reader) {
    Word4 batches[kChunkAtoms][2][kStrips];
    // ptxas serializes the wgmma of a dense kernel without this, and of a grouped one with it.
    if constexpr (!Config::Scheduler::kGrouped) arch::pin(dots_);
#pragma unroll 1
    for (; reader.has_stage(); reader.advance()) {
      const WarpStage<Config>& stage = reader.stage();
      for_each_batch<kChunkAtoms>([&]<int Atom>() {
        Codes codes[kStrips];
        stage.load_codes(codes, Atom);
        unpack(batches[Atom], codes);
        issue_batch<typename Config::Element>(
            dots_, batches[Atom], arch::panel_descriptor(stage.panel()) + Atom * kAtomSteps);
        arch::wgmma_wait<1>();
        if constexpr (Atom == 0) reader.release_previous();
      });
    }
    finish_products(dots_);
    reader.release_previous();
    drain(accumulators, [](int) { return Float2{1, 1}; });
  }

  // Each chunk's accumulators are scaled. While one warpgroup does that, the others have the tensor
  // cores.
  //
  // Scales are first used while draining, so their loads from the stage are known to be complete
  // only once the next wgmma has overwritten what they were multiplied with. The release waits.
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
      reader.release_previous();
      // The wait for the next stage and its addresses cost nothing while the wgmma runs.
      const WarpStage<Config> multiplied = stage;
      reader.advance();
      more = reader.has_stage();
      if (more) reader.stage();
      finish_products(dots_);
      drain(accumulators, [&](int tile) { return multiplied.token_scales(tile); });
    }
    arch::fence_async_proxy();
    reader.release_previous();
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

}  // namespace mixgemm
