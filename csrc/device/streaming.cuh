// Launches the decode kernel with one of its products.
#pragma once

#include "arch/launch.h"
#include "device/schedule.h"
#include "kernel/decode.cuh"

namespace mixgemm {

template <Family TheFamily, class Config, class Product, bool ScalesOutput>
struct StreamingLauncher {
  static constexpr Family kFamily = TheFamily;

  static size_t workspace_bytes(const Tile& tile, const Problem& problem) {
    return kernel().has_hopper_code() ? 0 : split_workspace_bytes(tile, problem);
  }

  static int shared_bytes(const Tile& tile, const Problem& problem) {
    Float4 any;
    return shared_bytes_of(schedule_of(tile, problem, &any));
  }

  static void launch(const Tile& tile, const Problem& problem, void* workspace,
                     arch::Stream stream) {
    const Schedule schedule = schedule_of(tile, problem, workspace);
    const int token_tiles = ceil_div(int64_t{problem.m}, tile.threadblock.m);
    const int channel_tiles = schedule.order.size() / token_tiles;
    const int lookahead = lookahead_chunks(schedule, int64_t{knobs[0]} << 20);
    for (int z = 0; z < token_tiles; z += kMostBlocks)
      for (int y = 0; y < channel_tiles; y += kMostBlocks)
        kernel().launch(
            {.grid = {static_cast<unsigned>(tile.split_k),
                      static_cast<unsigned>(lesser(channel_tiles - y, kMostBlocks)),
                      static_cast<unsigned>(lesser(token_tiles - z, kMostBlocks))},
             .threads = 32 * schedule.warps_n.value() * schedule.slices,
             .shared_bytes = shared_bytes_of(schedule),
             .stream = stream,
             .cluster = schedule.clustered() ? tile.split_k : 1,
             .dependent = true},
            DecodeParams{schedule, z * schedule.block_tokens, y * schedule.block_strips, lookahead,
                         knobs[1] && lookahead, knobs[2]});
    launch_sum_splits(schedule, stream);
  }

 private:
  static constexpr int kMostBlocks = 65535;  // along a grid's y and z

  static const arch::Kernel& kernel() { return arch::kernel<decode_gemm<Config, Product>>(); }

  static Schedule schedule_of(const Tile& tile, const Problem& problem, void* workspace) {
    const bool clusters = tile.split_k > 1 && kernel().has_hopper_code();
    return make_schedule(tile, problem,
                         {.writer_width = kDecodeWriterWidth,
                          .scales_output = ScalesOutput,
                          .workspace = clusters ? nullptr : workspace});
  }

  static int shared_bytes_of(const Schedule& schedule) {
    const Problem& problem = schedule.problem;
    const bool quantizes = Config::kInteger && problem.x.type != Scalar::kInt8;
    return inbox_bytes(schedule) +
           (quantizes ? SharedTokens::bytes(problem.m, problem.weight.k) : 0);
  }
};

}  // namespace mixgemm
