// The second kernel of a split-K without clusters: adds the blocks' totals in order of rank.
#pragma once

#include "threadblock/block_reduction.cuh"

namespace mixgemm {

inline constexpr int kSumSplitsThreads = 128;

constexpr int sum_splits_blocks_per_token(const Schedule& schedule) {
  return ceil_div(schedule.pairs, kSumSplitsThreads);
}

static __global__ void __launch_bounds__(kSumSplitsThreads)
    sum_splits(const __grid_constant__ Schedule schedule) {
  const Problem& problem = schedule.problem;
  const int blocks_per_token = sum_splits_blocks_per_token(schedule);
  const int token = blockIdx.x / blocks_per_token;
  const int pair = blockIdx.x % blocks_per_token * kSumSplitsThreads + threadIdx.x;
  if (pair >= schedule.pairs) return;

  OutputWriter<1, OutputScaling{}> writer(schedule, pair);
  writer.terms.request_bias();
  const float row_scale = problem.epilogue.row_scales ? problem.epilogue.row_scales[token] : 1;
  const PairSums<1> sums =
      add_in_order<1>(schedule.workspace + workspace_index(problem, 0, token, pair),
                      schedule.split.value(), workspace_index(problem, 1, 0, 0));
  writer.terms.resolve();
  writer.write(token, sums, row_scale);
}

}  // namespace mixgemm
