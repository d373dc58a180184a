// The mma family: a cp.async pipeline feeding mma.sync, for any number of tokens on sm_80 and
// later.
#pragma once

#include "threadblock/block_reduction.cuh"
#include "threadblock/cp_async_loader.cuh"
#include "warp/staged_mma.cuh"

namespace mixgemm {

inline constexpr int kMmaWriterWidth = 4;

struct MmaParams {
  Schedule schedule;
  StageLayout layout;
};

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

template <class Config, class Product>
__device__ inline void mma_main_loop(const MmaParams& params, const BlockPosition& block,
                                     const WarpPosition& warp, WarpSums<Config>& sums) {
  constexpr int kStages = Config::kStages, kDepth = Config::kBlockDepth;
  const auto& [schedule, layout] = params;
  const Range columns = schedule.columns(block);
  CpAsyncLoader<Config, MmaWarps<Config>::kThreads> loader(schedule, layout, block, columns);
  WarpStage<Config> stage(schedule, layout, warp);
  Product product(schedule.problem.weight, block.first_strip + warp.strip);
  uint8_t* const memory = arch::shared_memory_in_register();

  int newest = 0, oldest = 0;  // in bytes
#pragma unroll 1
  for (int i = 1; i < kStages; ++i, newest += layout.bytes) loader.load(memory + newest);

  // Each turn multiplies the oldest stage, and refills the one that the turn before multiplied.
  const int end = in_uniform_register(columns.first + columns.count);
#pragma unroll 1
  for (int column = columns.first; column < end; column += kDepth) {
    arch::wait_for_copies<kStages - 2>();
    arch::sync_block();
    loader.load(memory + newest);
    stage.move(memory + oldest, static_cast<uint32_t>(column) / kStepDepth);
    if (kDepth <= kChunkDepth || column + warp.slice * Config::kWarpDepth < end)
      product.multiply(sums, stage);
    newest = oldest;
    oldest = oldest == (kStages - 1) * layout.bytes ? 0 : oldest + layout.bytes;
  }
  product.finish(sums);
}

template <class Config>
__global__ void __maxnreg__(Config::kRegisters) mma_gemm(const __grid_constant__ MmaParams params) {
  const Schedule& schedule = params.schedule;
  const BlockPosition block = schedule.block(blockIdx.x);
  const WarpPosition warp = MmaWarps<Config>::position(warp_index());

  WarpSums<Config> sums = {};
  if constexpr (Config::kInteger)
    mma_main_loop<Config, StagedInt8Product<Config>>(params, block, warp, sums);
  else if (kMayNeedWideScales<Config> && !schedule.problem.weight.small_bfloat16_scales)
    mma_main_loop<Config, StagedFloatProduct<Config, WideDequantizer<Config>>>(params, block, warp,
                                                                               sums);
  else
    mma_main_loop<Config, StagedFloatProduct<Config, Dequantizer<Config>>>(params, block, warp,
                                                                           sums);

  BlockReduction<kMmaWriterWidth> reduction(schedule, block);
  reduction.request_terms(schedule.problem.epilogue.row_scales);
  arch::sync_block();  // the sums take the stages' place
  reduction.post(sums, warp);
  reduction.finish([] { arch::sync_block(); });
}

}  // namespace mixgemm
