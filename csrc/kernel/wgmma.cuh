// The wgmma family, for Hopper: two producer threads fill a pipeline with TMA, and consumer
// warpgroups multiply from it.
//
// With a simple epilogue and no split of K, blocks are persistent: the pipeline fills with the next
// work tile while this one is stored. Otherwise a block has one work tile, and its reduction reuses
// the pipeline's shared memory.
#pragma once

#include "arch/pdl.cuh"
#include "threadblock/block_reduction.cuh"
#include "threadblock/pipeline_reader.cuh"
#include "threadblock/prefetch.cuh"
#include "threadblock/tma_epilogue.cuh"
#include "threadblock/tma_loader.cuh"

namespace mixgemm {

// The same stages, of which only the first tokens are multiplied.
template <class Config, int Tokens>
struct Narrowed : Config {
  static constexpr int kTokenTiles = Tokens / 8;
};

template <class Config>
class WgmmaKernel {
  using Scheduler = typename Config::Scheduler;
  static constexpr WgmmaRoles kRoles{Config::kSpec};
  static constexpr OutputScaling kScaling = staged_output_scaling<Config>();
  static constexpr int kTokens = Config::kWarpTokens;
  static constexpr int kStartBarrier = 7;  // between those of the epilogues and the main loops
  static constexpr bool kPaced = Config::Input::kQuantized && !Scheduler::kGrouped;

 public:
  using Params = WgmmaParams;
  static constexpr int kRegisters = kRoles.registers_at_launch;

  __device__ static void run(const Params& params) {
    const Schedule& schedule = params.schedule;
    const int warp = warp_index(), consumers = 4 * schedule.warps_n.value() * schedule.slices;
    if constexpr (!Scheduler::kGrouped) arch::pdl_trigger();
    if (warp >= consumers) {
      if constexpr (kRoles.trades_registers) arch::shrink_registers<kRoles.producer_registers>();
      produce(params, warp - consumers);
      arch::sync_warp();
      if (schedule.clustered) arch::cluster_arrive(), arch::cluster_wait();  // as the consumers do
    } else {
      Pipeline(params.pipeline, arch::shared_memory()).init_barriers(warp, consumers);
      if constexpr (kRoles.trades_registers) arch::grow_registers<Config::kRegisters>();
      consume(params, warp, 32 * consumers);
    }
  }

 private:
  // Each role waits for the pipeline's barriers only once it knows its first tile, since finding
  // that takes several misses in the constant cache.
  __device__ static void await_barriers() { arch::sync_threads(kStartBarrier, blockDim.x); }

  // Calls load(pipeline, work tile, column, end of K) for each stage of each of the block's tiles.
  template <class Load>
  __device__ static void fill_pipeline(const Params& params, Scheduler& scheduler, WorkTile work,
                                       int depth, Load load) {
    Pipeline pipeline(params.pipeline, arch::shared_memory());
#pragma unroll 1
    while (true) {
      const auto [first, count] = work.columns();
#pragma unroll 1
      for (int column = first; column < first + count; column += depth, pipeline.advance()) {
        pipeline.wait_until_free();
        load(pipeline, work, column, first + count);
      }
      scheduler.advance();
      if (!scheduler.has_work()) return;
      work = scheduler.work();
    }
  }

  // The weights do not depend on the previous kernel, so their thread skips the PDL wait.
  __device__ static void produce(const Params& params, int producer) {
    const TmaLoader<Config> loader(params);
    if (Scheduler::kGrouped && producer == 0 && arch::elect_one()) loader.prefetch_maps({});
    Scheduler::await_routing(params.schedule);
    Scheduler scheduler(params.schedule);
    const bool idle = Scheduler::kGrouped && !scheduler.has_work();
    const WorkTile first = idle ? WorkTile{} : scheduler.work();
    if (!Scheduler::kGrouped && producer == 0 && arch::elect_one()) loader.prefetch_maps(first);
    arch::sync_warp();
    await_barriers();
    if (idle) return;

    if (producer == 0 && arch::elect_one()) {
      const arch::Pacer<kPaced> pacer;
      int due = 0;
      fill_pipeline(params, scheduler, first, loader.depth(),
                    [&](const Pipeline& pipeline, const WorkTile& work, int column, int) {
                      if (due < kPacedCycles) pacer.wait_until(due), due += params.pace;
                      loader.load_weights(pipeline, work, column);
                    });
    } else if (producer == 1 && arch::elect_one()) {
      arch::pdl_wait();
      fill_pipeline(params, scheduler, first, loader.depth(),
                    [&](const Pipeline& pipeline, const WorkTile& work, int column, int end) {
                      loader.load_activations(pipeline, work, column, end);
                    });
    }
  }

  // TMA's first load waits for its tensor map, which comes from DRAM too. A prefetch needs none.
  __device__ static void prefetch_first_weights(const Params& params, const WorkTile& work,
                                                const WarpPosition& warp) {
    const Range chunks{work.chunks.first, min(work.chunks.count, params.lookahead)};
    if (warp.slice == 0 && arch::elect_one()) {
#pragma unroll
      for (int s = 0; s < kWgmmaWarpStrips<Config>; ++s)
        prefetch_strip<Config>(params.schedule, work.first_strip + warp.strip + s, chunks, true);
    }
    arch::sync_warp();
  }

  __device__ static void consume(const Params& params, int warp_number, int threads) {
    const Schedule& schedule = params.schedule;
    const int warpgroup = warp_number / 4;
    const WarpPosition warp{.token = 0,
                            .strip = (schedule.warps_n.remainder(warpgroup) * 4 + warp_number % 4) *
                                     kWgmmaWarpStrips<Config>,
                            .slice = schedule.warps_n.quotient(warpgroup)};
    Scheduler::await_routing(schedule);
    Scheduler scheduler(schedule);
    if (!Scheduler::kGrouped && params.lookahead > 0)
      prefetch_first_weights(params, scheduler.work(), warp);
    await_barriers();
    Pipeline pipeline(params.pipeline, arch::shared_memory_in_register());
    arch::pdl_wait();
    if constexpr (Scheduler::kGrouped) arch::pdl_trigger();
#pragma unroll 1
    for (; scheduler.has_work(); scheduler.advance()) {
      const WorkTile work = scheduler.work();
      if (kScaling.channel_scales && threadIdx.x == 0) prefetch_channel_scales(schedule, work);
      if (!compute(params, pipeline, work, warp, threads)) return;
    }
    TmaEpilogue<Config>::finish();
  }

  // An expert's tiles are seldom full, so a grouped kernel takes the narrowest main loop that
  // covers the tile. The other accumulators stay as they are.
  template <int Tokens>
  __device__ static void multiply(WarpgroupAccumulators<Config>& accumulators, const Params& params,
                                  Pipeline& pipeline, const WorkTile& work,
                                  const WarpPosition& warp) {
    constexpr int kNarrower = Scheduler::kGrouped ? narrower_width(Tokens, kTokens) : 0;
    if constexpr (kNarrower > 0) {
      if (in_uniform_register(work.tokens()) <= kNarrower)
        return multiply<kNarrower>(accumulators, params, pipeline, work, warp);
    }
    using Narrow = Narrowed<Config, Tokens>;
    const Schedule& schedule = params.schedule;
    WarpgroupAccumulators<Narrow> sums = {};
    PipelineReader<Narrow> reader(pipeline, schedule, params.layout, warp, work.columns());
    multiply_stages<Narrow>(sums, reader, Scheduler::weight_of(schedule, work),
                            work.first_strip + warp.strip);
#pragma unroll
    for (int s = 0; s < kWgmmaWarpStrips<Config>; ++s)
#pragma unroll
      for (int i = 0; i < Narrow::kTokenTiles; ++i) accumulators[s][i] = sums[s][i];
  }

  // Multiplies and writes one work tile, and tells whether the block may go on to another.
  __device__ static bool compute(const Params& params, Pipeline& pipeline, const WorkTile& work,
                                 const WarpPosition& warp, int threads) {
    const Schedule& schedule = params.schedule;
    WarpgroupAccumulators<Config> accumulators = {};
    multiply<kTokens>(accumulators, params, pipeline, work, warp);

    if ((kRoles.may_persist || Scheduler::kGrouped) && params.persistent) {
      uint8_t* boxes = arch::shared_memory() + params.pipeline.stages * params.pipeline.stage_bytes;
      TmaEpilogue<Config>::store(schedule, params.out, boxes, accumulators, work,
                                 work.first_strip + warp.strip);
      return true;
    }
    const auto sync = [&] { arch::sync_threads(1, threads); };
    BlockReduction<kStagedWriterWidth, kScaling, Scheduler::kGrouped> reduction(schedule, work);
    reduction.request_terms(schedule.problem.epilogue.row_scales);
    sync();
    reduction.expect_peer_partials();
    reduction.store(accumulators, warp);
    reduction.finish(sync);
    return false;
  }
};

}  // namespace mixgemm
