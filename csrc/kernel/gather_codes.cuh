// Copies int8 rows between plain and packed order, through strides or a table of columns.
#pragma once

#include "core/integer.h"

namespace mixgemm {

inline constexpr int kGatherThreads = 256;

// The grid's x covers the columns, and its y strides over the rows.
static __global__ void __launch_bounds__(kGatherThreads)
    gather_codes_kernel(const GatherProblem problem) {
  const int place = blockIdx.x * kGatherThreads + threadIdx.x;
  if (place >= problem.width) return;

  int column = place;
  if (problem.to_packed) column += column_of_byte(place % kStepDepth) - place % kStepDepth;
  if (problem.columns) column = problem.columns[column];
  const bool exists = column >= 0 && column < problem.k;
  if (problem.from_packed) column += byte_of_column(column % kStepDepth) - column % kStepDepth;

  for (int64_t row = blockIdx.y; row < problem.m; row += gridDim.y)
    problem.to[row * problem.width + place] = exists ? problem.from.at<int8_t>(row, column) : 0;
}

}  // namespace mixgemm
