// Adaptive normalization of int32 rows in memory: a team for each segment of each row.
#pragma once

#include "arch/pdl.cuh"
#include "threadblock/normalize_span.cuh"
#include "threadblock/team.cuh"

namespace mixgemm {

struct NormalizeParams {
  Matrix sums;
  int64_t m;
  Normalization normalization;
  TeamLayout layout;
  SegmentTable table;
};

template <class Span>
__global__ void __launch_bounds__(kMaxTeamThreads)
    normalize_kernel(const __grid_constant__ NormalizeParams params) {
  arch::pdl_trigger();
  const Team team(params.layout.team_bits);
  const SpanPlace place(team, params.layout.spans_per_row);
  const bool has_work = place.row < params.m;
  const int64_t row = has_work ? place.row : 0;
  const int first_column = params.table.starts[place.index];
  const Span span(params.normalization, &params.sums.at<int32_t>(row, first_column),
                  params.sums.column_stride, row, first_column,
                  has_work ? params.table.width(place.index) : 0);

  arch::pdl_wait();
  const uint32_t largest = encode_span(span, team);
  if (has_work && team.rank() == 0) span.store_scale(params.table.first + place.index, largest);
}

}  // namespace mixgemm
