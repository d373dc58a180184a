// Launches the decode kernel with one of its products.
#pragma once

#include <stdexcept>

#include "arch/launch.h"
#include "device/schedule.h"
#include "kernel/decode.cuh"

namespace mixgemm {

template <Family TheFamily, class Config, class Product, bool ScalesOutput>
struct StreamingLauncher {
  static constexpr Family kFamily = TheFamily;

  static size_t workspace_bytes(const Tile& tile, const Problem& problem) {
    return kernel(problem).has_hopper_code() ? 0 : split_workspace_bytes(tile, problem);
  }

  static int shared_bytes(const Tile& tile, const Problem& problem) {
    return shared_bytes_of(schedule_of(tile, problem, nullptr));
  }

  static void launch(const Tile& tile, const Problem& problem, void* workspace,
                     arch::Stream stream) {
    const Schedule schedule = schedule_of(tile, problem, workspace);
    if (quantizes(problem) && tile.split_k > 1 && !schedule.clustered)
      throw std::invalid_argument("tile: a split without clusters cannot quantize its input");
    const int token_tiles = ceil_div(int64_t{problem.m}, tile.threadblock.m);
    const int channel_tiles = schedule.order.size() / token_tiles;
    const int64_t chunk_row_bytes = int64_t{schedule.strips} * chunk_bytes(Config::kBits);
    const int64_t round_bytes = chunk_row_bytes * tile.split_k;  // a chunk for every block
    const bool paced = problem.x.type == Scalar::kInt8;
    const int lookahead = min(
        (paced ? kPacedCycles * kPacedBytesPerCycle : kPrefetchBytes) / round_bytes, kMaxLookahead);
    const uint16_t pace = min<int64_t>(round_bytes / kPacedBytesPerCycle, kPacedCycles);
    const bool brief = chunk_row_bytes * problem.weight.chunks() <= kBriefBytes;
    for (int z = 0; z < token_tiles; z += kMaxBlocks)
      for (int y = 0; y < channel_tiles; y += kMaxBlocks)
        kernel(problem).launch({.grid = {static_cast<unsigned>(tile.split_k),
                                         static_cast<unsigned>(min(channel_tiles - y, kMaxBlocks)),
                                         static_cast<unsigned>(min(token_tiles - z, kMaxBlocks))},
                                .threads = 32 * schedule.warps_n.value() * schedule.slices,
                                .shared_bytes = shared_bytes_of(schedule),
                                .stream = stream,
                                .cluster = schedule.clustered ? tile.split_k : 1,
                                .pdl = true},
                               DecodeParams{z * schedule.block_tokens, y * schedule.block_strips,
                                            lookahead, pace, brief, schedule});
    launch_sum_splits(schedule, stream);
  }

 private:
  static constexpr int kMaxBlocks = 65535;  // along a grid's y and z
  // About what DRAM delivers in the time that one kernel takes to hand over to the next. With more,
  // the activations queue behind it, unless it is paced.
  static constexpr int64_t kPrefetchBytes = 3 << 20;
  static constexpr int64_t kPacedBytesPerCycle = 2560;  // somewhat more than DRAM delivers
  static constexpr int64_t kMaxLookahead = 256;         // keeps one request under a megabyte
  static constexpr int64_t kBriefBytes = 4 << 20;

  static const arch::Kernel& kernel(const Problem& problem) {
    return quantizes(problem) ? arch::kernel<decode_gemm<Config, Product, Config::kInteger>>()
                              : arch::kernel<decode_gemm<Config, Product, false>>();
  }

  static bool quantizes(const Problem& problem) {
    return Config::kInteger && problem.x.type != Scalar::kInt8;
  }

  static Schedule schedule_of(const Tile& tile, const Problem& problem, void* workspace) {
    return make_schedule(tile, problem,
                         {.writer_width = kDecodeWriterWidth,
                          .scales_output = ScalesOutput,
                          .sum_unit = kUnpackedUnit<typename Config::Input>,
                          .clusters = tile.split_k > 1 && kernel(problem).has_hopper_code(),
                          .workspace = workspace});
  }

  static int shared_bytes_of(const Schedule& schedule) {
    const Problem& problem = schedule.problem;
    return schedule.reduction.bytes() +
           (quantizes(problem) ? SharedTokens::bytes(problem.m, problem.weight.k) : 0);
  }
};

}  // namespace mixgemm
