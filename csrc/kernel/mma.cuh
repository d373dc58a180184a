// The mma family: a cp.async pipeline feeding mma.sync, for any number of tokens on sm_80 and
// later.
#pragma once

#include "core/gemm_params.h"
#include "threadblock/block_reduction.cuh"
#include "threadblock/cp_async_loader.cuh"
#include "warp/staged_mma.cuh"

namespace mixgemm {

template <class Config>
struct MmaWarps {
  static constexpr int kAlongM = Config::kBlockTokens / Config::kWarpTokens;
  static constexpr int kAlongN = Config::kBlockChannels / Config::kWarpChannels;
  static constexpr int kAlongK = Config::kBlockDepth / Config::kWarpDepth;
  static constexpr int kThreads = 32 * kAlongM * kAlongN * kAlongK;

  __device__ static WarpPosition position(unsigned warp) {
    return {.token = static_cast<int>(warp / kAlongN % kAlongM) * Config::kWarpTokens,
            .strip = static_cast<int>(warp % kAlongN) * (Config::kWarpChannels / kStripChannels),
            .slice = kAlongK > 1 ? static_cast<int>(warp / (kAlongN * kAlongM)) : 0};
  }
};

template <class Config>
__device__ inline void mma_main_loop(const MmaParams& params, const WorkTile& work,
                                     const WarpPosition& warp,
                                     WarpAccumulators<Config>& accumulators) {
  constexpr int kStages = Config::kStages, kDepth = Config::kBlockDepth;
  const auto& [schedule, layout] = params;
  const Range columns = work.columns();
  CpAsyncLoader<Config, MmaWarps<Config>::kThreads> loader(schedule, layout, work);
  WarpStage<Config> stage(schedule, layout, warp);
  const auto& weight = Config::Scheduler::weight_of(schedule, work);
  Select<Config::Input::kQuantized, StagedInt8Product<Config>, StagedFloatProduct<Config>> product(
      weight, work.first_strip + warp.strip);
  uint8_t* const memory = arch::shared_memory_in_register();

  int newest = 0, oldest = 0;  // in bytes
#pragma unroll 1
  for (int i = 1; i < kStages; ++i, newest += layout.bytes) loader.load(memory + newest);

  // Each iteration multiplies the oldest stage, and refills the one multiplied just before it.
  const int end = in_uniform_register(columns.first + columns.count);
#pragma unroll 1
  for (int column = columns.first; column < end; column += kDepth) {
    arch::wait_for_copies<kStages - 2>();
    arch::sync_block();
    loader.load(memory + newest);
    stage.move(memory + oldest, static_cast<uint32_t>(column) / kStepDepth);
    if (kDepth <= kChunkDepth || column + warp.slice * Config::kWarpDepth < end)
      product.multiply(accumulators, stage);
    newest = oldest;
    oldest = oldest == (kStages - 1) * layout.bytes ? 0 : oldest + layout.bytes;
  }
  product.finish(accumulators);
}

template <class Config>
struct MmaKernel {
  using Params = MmaParams;
  using Scheduler = typename Config::Scheduler;
  static constexpr int kRegisters = Config::kRegisters;

  __device__ static void run(const Params& params) {
    const Schedule& schedule = params.schedule;
    WorkTile work = Scheduler::only_work(schedule);
    if (Scheduler::kGrouped && !work.has_tokens()) return;
    const WarpPosition warp = MmaWarps<Config>::position(warp_index());

    WarpAccumulators<Config> accumulators = {};
    mma_main_loop<Config>(params, work, warp, accumulators);
    // The widest tiles have no registers in which to keep it through the main loop.
    if constexpr (Scheduler::kGrouped && Config::kTokenTiles >= 8)
      work = Scheduler::only_work(schedule);

    BlockReduction<kStagedWriterWidth, staged_output_scaling<Config>(), Scheduler::kGrouped>
        reduction(schedule, work);
    reduction.request_terms(schedule.problem.epilogue.row_scales);
    arch::sync_block();  // The reduction reuses the stages' shared memory.
    reduction.store(accumulators, warp);
    reduction.finish([] { arch::sync_block(); });
  }
};

}  // namespace mixgemm
