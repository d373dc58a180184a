// The second kernel of a split-K without clusters: adds the blocks' totals in order of rank.
#pragma once

#include "threadblock/block_sums.cuh"

namespace mixgemm {

inline constexpr int kSumSplitsThreads = 128;
inline constexpr int kSumSplitsWidth = 2;

constexpr int sum_splits_blocks_per_row(const PackedWeight& weight) {
  return ceil_div(weight.pairs(), kSumSplitsThreads * kSumSplitsWidth);
}

static __global__ void __launch_bounds__(kSumSplitsThreads)
    sum_splits(const __grid_constant__ Schedule schedule) {
  const Problem& problem = schedule.problem;
  const int blocks_per_row = sum_splits_blocks_per_row(problem.weight);
  const int token_pair = blockIdx.x / blocks_per_row;
  const int pair = (blockIdx.x % blocks_per_row * kSumSplitsThreads + threadIdx.x) * kSumSplitsWidth;
  if (pair >= problem.weight.pairs()) return;

  OutputWriter<kSumSplitsWidth> writer(schedule, pair);
  writer.load_bias();
  Float4 cells[kSumSplitsWidth] = {};
#pragma unroll 4
  for (int rank = 0; rank < schedule.split.value(); ++rank)
#pragma unroll
    for (int i = 0; i < kSumSplitsWidth; ++i)
      if (pair + i < problem.weight.pairs())
        add_cell(cells[i], schedule.workspace[workspace_index(problem, rank, token_pair, pair + i)]);
  writer.write(2 * token_pair, cells, problem.epilogue.row_scales);
}

}  // namespace mixgemm
