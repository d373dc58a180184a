// Launches the mma family. It is built from sm_80 code for every GPU, so it has no clusters.
#pragma once

#include "arch/launch.h"
#include "device/schedule.h"
#include "kernel/mma.cuh"

namespace mixgemm::mma {

template <class Config>
struct Launcher {
  static constexpr Family kFamily = Family::kMma;

  static size_t workspace_bytes(const Tile& tile, const Problem& problem) {
    return split_workspace_bytes(tile, problem);
  }

  static int shared_bytes(const Tile& tile, const Problem& problem) {
    return shared_bytes_of(params_of(tile, problem, nullptr));
  }

  static void launch(const Tile& tile, const Problem& problem, void* workspace,
                     arch::Stream stream) {
    const MmaParams params = params_of(tile, problem, workspace);
    arch::launch<mma_gemm<Config>>(
        {.grid = {static_cast<unsigned>(params.schedule.order.size() * tile.split_k)},
         .threads = MmaWarps<Config>::kThreads,
         .shared_bytes = shared_bytes_of(params),
         .stream = stream},
        params);
    launch_sum_splits(params.schedule, stream);
  }

 private:
  static MmaParams params_of(const Tile& tile, const Problem& problem, void* workspace) {
    return {make_schedule(tile, problem,
                          {.writer_width = kMmaWriterWidth,
                           .scales_output = kNeedsChannelFactor<typename Config::Input>,
                           .sum_unit = kUnpackedUnit<typename Config::Input>,
                           .clusters = false,
                           .workspace = workspace}),
            StageLayout(problem, tile.threadblock)};
  }

  static int shared_bytes_of(const MmaParams& params) {
    return max(Config::kStages * params.layout.bytes, params.schedule.reduction.bytes());
  }
};

}  // namespace mixgemm::mma
