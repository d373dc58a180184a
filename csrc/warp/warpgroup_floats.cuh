// A warpgroup's product with 16-bit activations. Weights are unpacked in registers, as the A
// operand, while the tensor cores work on the batch before.
#pragma once

#include "warp/dequantizer.cuh"
#include "warp/stage_view.cuh"
#include "warp/warpgroup_batch.cuh"

namespace mixgemm {

template <class Config, class Reader>
__device__ inline void multiply_floats(WarpgroupAccumulators<Config>& accumulators, Reader& reader,
                                       const PackedWeight& weight, int first_strip) {
  constexpr int kStrips = kWgmmaWarpStrips<Config>, kAtoms = Config::kWarpDepth / kAtomDepth;
  // Where registers allow, the next atom is loaded before this one is needed.
  constexpr bool kLoadsAhead = kStrips == 1 && Config::kBits <= 4 && !Config::kFineGroups &&
                               Config::kRegisters - Config::kWarpTokens / 2 > 72;
  // A wide tile has few warpgroups to fill the gap between two stages, which a longer batch covers.
  constexpr bool kWholeAtoms =
      kLoadsAhead && kAtoms == 2 && !Config::Scheduler::kGrouped && !Config::Scales::kHasOffsets;
  constexpr int kBatch = kWholeAtoms ? kAtomSteps : kFloatBatch<Config>;

  Word4 batches[2][kBatch][kStrips];
  StagedDequantizer<Config> dequantize[kStrips];
#pragma unroll
  for (int s = 0; s < kStrips; ++s) dequantize[s].start(weight, first_strip + s);
#pragma unroll 1
  for (; reader.has_stage(); reader.advance()) {
    const WarpStage<Config>& stage = reader.stage();
    AtomCodes<Config::kBits> atoms[kAtoms][kStrips];
    for_each_batch<kAtoms * kAtomSteps / kBatch>([&]<int Index>() {
      constexpr int kAtom = Index * kBatch / kAtomSteps, kStep = Index * kBatch % kAtomSteps;
      if constexpr (kStep == 0) {
        if constexpr (kAtom == 0 || !kLoadsAhead) stage.load_codes(atoms[kAtom], kAtom);
        if constexpr (kLoadsAhead && kAtom + 1 < kAtoms)
          stage.load_codes(atoms[kAtom + 1], kAtom + 1);
      }
      const uint64_t panel = float_panel(stage, kAtom);
      auto& weights = batches[Index % 2];
#pragma unroll
      for (int j = 0; j < kBatch; ++j) {
        stage.enter_step(Index * kBatch + j, dequantize);
#pragma unroll
        for (int s = 0; s < kStrips; ++s) weights[j][s] = dequantize[s](atoms[kAtom][s], kStep + j);
      }
      issue_batch<typename Config::Element>(accumulators, weights, panel + 2 * kStep);
      arch::wgmma_wait<1>();
      if constexpr (Index == 0) reader.release_previous();
    });
  }
  finish_products(accumulators);
  reader.release_previous();
}

}  // namespace mixgemm
