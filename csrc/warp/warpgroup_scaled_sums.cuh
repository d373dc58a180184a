// A warpgroup's product with few 16-bit tokens and groups of whole chunks; see kScalesSums.
#pragma once

#include "arch/tma.cuh"
#include "warp/group_sums.cuh"
#include "warp/stage_view.cuh"
#include "warp/warpgroup_batch.cuh"

namespace mixgemm {

// A chunk's sums are scaled once the next chunk's first batch is unpacked. Its record is first used
// there, so its stage is released only after that.
template <class Config, class Reader>
__device__ inline void multiply_and_scale_sums(WarpgroupAccumulators<Config>& accumulators,
                                               Reader& reader, const RecordFormat& format) {
  static_assert(Config::kWarpDepth == kChunkDepth, "a warpgroup takes one chunk of each stage");
  constexpr int kStrips = kWgmmaWarpStrips<Config>, kBatch = kStrips > 1 ? 2 : kFloatBatch<Config>;
  using Record = typename Config::Scales::Record;

  WarpgroupAccumulators<Config> dots = {};
  Word4 batches[2][kBatch][kStrips];
  Record records[kStrips], previous[kStrips];
  const auto add_previous_chunk = [&] {
    finish_products(dots);
#pragma unroll
    for (int s = 0; s < kStrips; ++s)
      add_group<Config, Config::kTokenTiles>(accumulators[s], dots[s], {}, previous[s], format);
  };
  arch::pin(dots);
#pragma unroll 1
  for (; reader.has_stage(); reader.advance()) {
    const WarpStage<Config>& stage = reader.stage();
    AtomCodes<Config::kBits> codes[kStrips];
    for_each_batch<kChunkSteps / kBatch>([&]<int Index>() {
      constexpr int kAtom = Index * kBatch / kAtomSteps, kStep = Index * kBatch % kAtomSteps;
      if constexpr (kStep == 0) stage.load_codes(codes, kAtom);
      auto& weights = batches[Index % 2];
#pragma unroll
      for (int s = 0; s < kStrips; ++s) {
        if constexpr (Index == 0) records[s] = stage.record(s, 0);
#pragma unroll
        for (int j = 0; j < kBatch; ++j)
          weights[j][s] = unpacker_for<Config>(records[s])(codes[s], kStep + j);
      }
      if constexpr (Index == 0) arch::pin(weights), add_previous_chunk();
      issue_batch<typename Config::Element>(dots, weights, float_panel(stage, kAtom) + 2 * kStep,
                                            Index > 0);
      if constexpr (Index == 0)
        reader.release_previous();
      else
        arch::wgmma_wait<1>();
    });
#pragma unroll
    for (int s = 0; s < kStrips; ++s) previous[s] = records[s];
  }
  add_previous_chunk();
  arch::fence_async_proxy();
  reader.release_previous();
}

}  // namespace mixgemm
