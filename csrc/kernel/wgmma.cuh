// The wgmma family, for Hopper: two threads feed a pipeline with bulk tensor copies, and warpgroups
// multiply from it.
//
// With a simple epilogue and no split of K, blocks are persistent: the pipeline fills with the next
// tile while this one is stored. Otherwise a block has one tile, and its sums take the pipeline's
// place.
#pragma once

#include "arch/pdl.cuh"
#include "threadblock/block_reduction.cuh"
#include "threadblock/pipeline_reader.cuh"
#include "threadblock/prefetch.cuh"
#include "threadblock/tma_epilogue.cuh"
#include "threadblock/tma_loader.cuh"

namespace mixgemm {

inline constexpr int kWgmmaWriterWidth = 4;

struct WgmmaParams {
  InputMaps maps;
  arch::TensorMap out;  // [lower, upper][token][pair], if persistent
  Schedule schedule;
  StageLayout layout;
  PipelineLayout pipeline;
  int units;  // of work: tiles, times the split
  int pace;   // cycles between the first stages' requests; see kPacedCycles
  bool persistent;
};

template <class Config>
struct WgmmaRoles {
  // A quarter of the register file serves every fourth warp. Where the consumers need more than an
  // equal share, the producer comes as a whole warpgroup, which hands its registers over.
  static constexpr int kEqualShare = 512 / (Config::kMaxWarps / 4 + 1) / 8 * 8;
  static constexpr bool kTradesRegisters = Config::kRegisters > kEqualShare;
  static constexpr int kRegistersAtLaunch = min(Config::kRegisters, kEqualShare);
  static constexpr int kProducerRegisters =
      kEqualShare - (Config::kRegisters - kEqualShare) * (Config::kMaxWarps / 4);
  static constexpr int kProducerThreads = kTradesRegisters ? 128 : 64;
  // Narrower tiles leave room for a second block, which hides an epilogue as well.
  static constexpr bool kMayPersist = Config::kWarpTokens >= 64;
};

// Calls load(pipeline, block, column, end of K) for each stage of each of the block's tiles.
template <class Load>
__device__ inline void fill_pipeline(const WgmmaParams& params, int depth, Load load) {
  Pipeline pipeline(params.pipeline, arch::shared_memory());
#pragma unroll 1
  for (int unit = blockIdx.x; unit < params.units; unit += gridDim.x) {
    const BlockPosition block = params.schedule.block(unit);
    const auto [first, count] = params.schedule.columns(block);
#pragma unroll 1
    for (int column = first; column < first + count; column += depth, pipeline.advance()) {
      pipeline.wait_until_free();
      load(pipeline, block, column, first + count);
    }
  }
}

// The weights do not depend on the kernel ahead, so their thread fills the pipeline without
// waiting.
template <class Config>
__device__ inline void produce(const WgmmaParams& params, int producer) {
  const TmaLoader<Config> loader(params.schedule, params.layout, params.maps);
  if (producer == 0 && arch::elect_one()) {
    const arch::Pacer<Config::kInteger> pacer;
    int due = 0;
    fill_pipeline(params, loader.depth(),
                  [&](const Pipeline& pipeline, const BlockPosition& block, int column, int) {
                    if (due < kPacedCycles) pacer.wait_until(due), due += params.pace;
                    loader.load_weights(pipeline, block, column);
                  });
  } else if (producer == 1 && arch::elect_one()) {
    arch::pdl_wait();
    fill_pipeline(params, loader.depth(),
                  [&](const Pipeline& pipeline, const BlockPosition& block, int column, int end) {
                    loader.load_activations(pipeline, block, column, end);
                  });
  }
}

template <class Config>
__device__ inline void consume(const WgmmaParams& params, int warp_number, int threads) {
  const Schedule& schedule = params.schedule;
  const int group = warp_number / 4;
  const WarpPosition warp{
      .token = 0,
      .strip = (schedule.warps_n.remainder(group) * 4 + warp_number % 4) * kGroupWarpStrips<Config>,
      .slice = schedule.warps_n.quotient(group)};
  Pipeline pipeline(params.pipeline, arch::shared_memory_in_register());
  arch::pdl_wait();
#pragma unroll 1
  for (int unit = blockIdx.x; unit < params.units; unit += gridDim.x) {
    const BlockPosition block = params.schedule.block(unit);
    if (threadIdx.x == 0) prefetch_output_scales(schedule, block.first_strip);
    WarpgroupSums<Config> sums = {};
    PipelineReader<Config> reader(pipeline, schedule, params.layout, warp, schedule.columns(block));
    multiply_stages<Config>(sums, reader, schedule.problem, block.first_strip + warp.strip);

    if (WgmmaRoles<Config>::kMayPersist && params.persistent) {
      uint8_t* boxes = arch::shared_memory() + params.pipeline.stages * params.pipeline.stage_bytes;
      TmaEpilogue<Config>::store(schedule, params.out, boxes, sums, block.first_token,
                                 block.first_strip + warp.strip);
    } else {
      const auto sync = [&] { arch::sync_threads(1, threads); };
      BlockReduction<kWgmmaWriterWidth> reduction(schedule, block);
      reduction.request_terms(schedule.problem.epilogue.row_scales);
      sync();
      reduction.expect_peer_partials();
      reduction.post(sums, warp);
      return reduction.finish(sync);
    }
  }
  TmaEpilogue<Config>::finish();
}

template <class Config>
__global__ void __maxnreg__(WgmmaRoles<Config>::kRegistersAtLaunch)
    wgmma_gemm(const __grid_constant__ WgmmaParams params) {
  using Roles = WgmmaRoles<Config>;
  const Schedule& schedule = params.schedule;
  const int warp = warp_index(), consumers = 4 * schedule.warps_n.value() * schedule.slices;
  arch::pdl_trigger();
  if (warp == 0) Pipeline(params.pipeline, arch::shared_memory()).init_barriers(consumers);
  if (warp == consumers && arch::elect_one())
    TmaLoader<Config>(schedule, params.layout, params.maps)
        .prefetch_maps(schedule.block(blockIdx.x));
  arch::sync_block();

  if (warp >= consumers) {
    if constexpr (Roles::kTradesRegisters) arch::shrink_registers<Roles::kProducerRegisters>();
    produce<Config>(params, warp - consumers);
    arch::sync_warp();
    if (schedule.clustered) arch::cluster_arrive(), arch::cluster_wait();  // as the consumers do
  } else {
    if constexpr (Roles::kTradesRegisters) arch::grow_registers<Config::kRegisters>();
    consume<Config>(params, warp, 32 * consumers);
  }
}

}  // namespace mixgemm
