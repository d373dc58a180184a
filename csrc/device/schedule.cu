#include "device/schedule.h"

#include <limits>
#include <stdexcept>

#include "arch/launch.h"
#include "kernel/sum_splits.cuh"

namespace mixgemm {

int knobs[8] = {8, 0, 0, 1, 8, 0};

Schedule make_schedule(const Tile& tile, const Problem& problem, const ScheduleOptions& options) {
  const PackedWeight& weight = problem.weight;
  const Epilogue& epilogue = problem.epilogue;
  const Shape& block = tile.threadblock;
  const int block_strips = block.n / kStripChannels, slices = block.k / tile.warp.k;
  const int token_tiles = ceil_div(int64_t{problem.m}, block.m);
  const int channel_tiles = ceil_div(weight.strips(), block_strips);
  if (int64_t{token_tiles} * channel_tiles * tile.split_k > std::numeric_limits<int>::max())
    throw std::invalid_argument("tile: this product needs over 2^31 blocks; take a larger tile");

  Float4* workspace = tile.split_k > 1 ? static_cast<Float4*>(options.workspace) : nullptr;
  const int rows = ceil_div(lesser(problem.m, block.m), 2);
  return {
      .problem = problem,
      .output_scales =
          options.scales_output || !weight.group_size ? weight.channel_scales : nullptr,
      .workspace = workspace,
      .strip_code_bytes = static_cast<uint64_t>(weight.strip_code_bytes()),
      .strip_record_bytes = static_cast<uint64_t>(weight.strip_record_bytes()),
      .record_bytes = weight.group_size ? weight.format.bytes() : 0,
      .pairs = weight.pairs(),
      .strips = weight.strips(),
      .plain_output = size_of(epilogue.out_type) == 2 && !epilogue.residual && !epilogue.gated &&
                      epilogue.activation == Activation::kNone,
      .block_tokens = block.m,
      .block_strips = block_strips,
      .slices = slices,
      .warps_n = block.n / tile.warp.n,
      .split = tile.split_k,
      .group_steps = (weight.group_size ? weight.group_size : weight.k) / kStepDepth,
      .writer_columns = block_strips * kStripPairs / options.writer_width,
      .inbox_rows = workspace ? rows : ceil_div(rows, tile.split_k),
      .order = {token_tiles, channel_tiles},
      .chunks = {weight.chunks(), tile.split_k},
  };
}

int lookahead_chunks(const Schedule& schedule, int64_t bytes) {
  constexpr int64_t kMostChunks = 256;  // keeps one request under a megabyte
  const int64_t streams = int64_t{schedule.strips} * schedule.split.value();
  return lesser(bytes / chunk_bytes(schedule.problem.weight.bits) / streams, kMostChunks);
}

size_t split_workspace_bytes(const Tile& tile, const Problem& problem) {
  return workspace_index(problem, tile.split_k, 0, 0) * sizeof(Float4);
}

void launch_sum_splits(const Schedule& schedule, arch::Stream stream) {
  if (!schedule.workspace) return;
  const Problem& problem = schedule.problem;
  const unsigned blocks = ceil_div(problem.m, 2) * sum_splits_blocks_per_row(problem.weight);
  arch::launch<sum_splits>({.grid = {blocks}, .threads = kSumSplitsThreads, .stream = stream},
                           schedule);
}

}  // namespace mixgemm
