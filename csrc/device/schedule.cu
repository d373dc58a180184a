#include <limits>
#include <stdexcept>

#include "arch/launch.h"
#include "device/families.h"
#include "kernel/sum_splits.cuh"

namespace mixgemm {

namespace {

ReductionLayout lay_out_reduction(const Tile& tile, int m, int writer_width, bool clustered) {
  const auto [block_m, block_n, block_k] = tile.threadblock;
  const int slices = tile.slices(), owners = clustered ? tile.split_k : 1;
  const int columns = block_n / 2 / writer_width,
            rows_at_once = 32 * tile.multiplying_warps() / columns;
  // Two pairs of padding keep the four tokens that a quad writes in different banks.
  const int pitch = block_n / 2 + 2, rows = writer_width == 1 ? min(m, block_m) : block_m;
  const int peer_partials_at = slices * rows * pitch, rank_pairs = ceil_div(rows, owners) * pitch;
  return {.columns = columns,
          .rows_at_once = rows_at_once,
          .owners = owners,
          .token_step = rows_at_once * owners,
          .pitch = pitch,
          .slice_pairs = rows * pitch,
          .final_parts = clustered ? owners : slices,
          .final_stride = clustered ? rank_pairs : rows * pitch,
          .peer_partials_at = peer_partials_at,
          .barrier_at = peer_partials_at + (clustered ? owners * rank_pairs : 0)};
}

// The most that a launch can have.
int count_token_tiles(const Grouping& grouping, int m, int block_tokens) {
  switch (grouping.routing) {
    case Routing::kSorted:
      return grouping.table.capacity;
    case Routing::kUnsorted:
      return grouping.ids.choices;
    case Routing::kSumming:
      return grouping.ids.top_k.quotient(m);
    default:
      return ceil_div(int64_t{m}, block_tokens);
  }
}

}  // namespace

bool is_output_aligned(const Problem& problem, int elements) {
  const Epilogue& epilogue = problem.epilogue;
  return size_of(epilogue.out_type) == 2 && problem.weight.n % (2 * elements) == 0 &&
         reinterpret_cast<uintptr_t>(epilogue.out) % (2 * elements) == 0 &&
         epilogue.out_stride % elements == 0;
}

Schedule make_schedule(const Gemm& gemm, const Problem& problem, int writer_width,
                       void* workspace) {
  const Tile& tile = gemm.tile();
  const PackedWeight& weight = problem.weight;
  const Epilogue& epilogue = problem.epilogue;
  const Shape& block = tile.threadblock;
  const int block_strips = block.n / kStripChannels;
  const Grouping& grouping = gemm.grouping();
  const int token_tiles = count_token_tiles(grouping, problem.m, block.m);
  const int channel_tiles = ceil_div(weight.strips(), block_strips);
  if (int64_t{token_tiles} * channel_tiles * tile.split_k > std::numeric_limits<int>::max())
    throw std::invalid_argument("tile: this product needs over 2^31 blocks; take a larger tile");

  const bool clustered = gemm.splits_in_cluster();
  const bool through_workspace = tile.split_k > 1 && !clustered;
  const bool aligned = is_output_aligned(problem, writer_width);
  return {
      .warps_n = block.n / tile.warp.n,
      .slices = tile.slices(),
      .block_strips = block_strips,
      .strips = weight.strips(),
      .chunks = {weight.chunks(), tile.split_k},
      .codes = weight.codes,
      .records = weight.records,
      .strip_code_bytes = static_cast<uint64_t>(weight.strip_code_bytes()),
      .strip_record_bytes = static_cast<uint64_t>(weight.strip_record_bytes()),
      .group_steps = (weight.group_size ? weight.group_size : weight.k) / kStepDepth,
      .record_bytes = weight.group_size ? weight.format.bytes() : 0,
      .block_tokens = block.m,
      .split = tile.split_k,
      .problem = problem,
      .workspace = through_workspace ? static_cast<Float2*>(workspace) : nullptr,
      .pairs = weight.pairs(),
      .clustered = clustered,
      .aligned_output = aligned,
      .plain_output = aligned && !through_workspace && !epilogue.residual && !epilogue.gated &&
                      epilogue.activation == ActivationFunction::kNone,
      .reduction =
          lay_out_reduction(tile, max(problem.m, grouping.ids.choices), writer_width, clustered),
      .bands = BandOrder(channel_tiles),
      .choice_slices = max(grouping.ids.top_k.quotient(tile.slices()), 1),
      .grouping = grouping,
      .order = {token_tiles, channel_tiles},
      .work_tiles = token_tiles * channel_tiles * tile.split_k,
  };
}

void launch_sum_splits(const Schedule& schedule, arch::Stream stream) {
  if (!schedule.workspace) return;
  const unsigned blocks = schedule.problem.m * sum_splits_blocks_per_token(schedule);
  arch::launch<sum_splits>({.grid = {blocks}, .threads = kSumSplitsThreads, .stream = stream},
                           schedule);
}

}  // namespace mixgemm
