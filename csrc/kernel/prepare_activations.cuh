// Makes dense, aligned 16-bit rows of activations, in the weight's column order.
#pragma once

#include "arch/memory.cuh"
#include "arch/pdl.cuh"
#include "core/preparation.h"
#include "kernel/elements.cuh"

namespace mixgemm {

// The columns of x behind one pair of the result; -1 stands for zero.
__device__ inline Vector<int32_t, 2> source_columns(const Preparation& p, int pair) {
  if (p.columns) return reinterpret_cast<const Vector<int32_t, 2>*>(p.columns)[pair];
  return {2 * pair < p.k ? 2 * pair : -1, 2 * pair + 1 < p.k ? 2 * pair + 1 : -1};
}

__device__ inline uint32_t gather_pair(const uint16_t* row, int64_t stride,
                                       Vector<int32_t, 2> columns) {
  const uint32_t first = columns[0] < 0 ? 0 : row[columns[0] * stride];
  const uint32_t second = columns[1] < 0 ? 0 : row[columns[1] * stride];
  return first | second << 16;
}

// One thread per pair, so that after the PDL wait one trip to L2 is all that remains.
static __global__ void gather_pairs_kernel(const __grid_constant__ Preparation p) {
  arch::pdl_trigger();
  const int pairs = p.width / 2, pair = global_thread();
  const Vector<int32_t, 2> columns = source_columns(p, min(pair, pairs - 1));
  arch::pdl_wait();
  if (pair >= pairs) return;
  for (int64_t row = blockIdx.y; row < p.m; row += gridDim.y)
    p.pairs[row * pairs + pair] =
        gather_pair(&p.x.at<const uint16_t>(row, 0), p.x.column_stride, columns);
}

inline constexpr int kGatherRowThreads = 256;
inline constexpr int kGatherRowBatch = 4;  // pairs that a thread has in flight

// Stages a row of whole, aligned vectors in shared memory, since shuffled reads from L2 fetch 32
// bytes for every 2. The gridDim.y blocks of a row each gather a part of it.
static __global__ void __launch_bounds__(kGatherRowThreads)
    gather_rows_kernel(const __grid_constant__ Preparation p) {
  arch::pdl_trigger();
  const int64_t row = blockIdx.x;
  const int pairs = p.width / 2, step = gridDim.y * kGatherRowThreads;
  int first = blockIdx.y * kGatherRowThreads + threadIdx.x;
  Vector<int32_t, 2> columns[kGatherRowBatch];
  const auto load_columns = [&] {
#pragma unroll
    for (int i = 0; i < kGatherRowBatch; ++i)
      columns[i] = source_columns(p, min(first + i * step, pairs - 1));
  };
  load_columns();

  arch::pdl_wait();
  uint16_t* staged = reinterpret_cast<uint16_t*>(arch::shared_memory());
  for (int column = 8 * threadIdx.x; column < p.k; column += 8 * kGatherRowThreads)
    arch::copy_async(staged + column, &p.x.at<const uint16_t>(row, 0) + column);
  arch::commit_copies();
  arch::wait_for_copies<0>();
  arch::sync_block();
  while (first < pairs) {
#pragma unroll
    for (int i = 0; i < kGatherRowBatch; ++i, first += step)
      if (first < pairs) p.pairs[row * pairs + first] = gather_pair(staged, 1, columns[i]);
    if (first < pairs) load_columns();
  }
}

inline constexpr int kNarrowSharedBytes = kElementThreads / kElementLanes * sizeof(float);

// One block per row. A power of two brings the row's largest magnitude into [2^14, 2^15), the top
// of float16's range, and the epilogue multiplies it back.
static __global__ void narrow_rows_kernel(const __grid_constant__ Preparation p) {
  arch::pdl_trigger();
  arch::pdl_wait();
  const int64_t row = blockIdx.x;
  float largest = 0;
#pragma unroll 4
  for (int column = threadIdx.x; column < p.k; column += kElementThreads)
    largest = fmaxf(largest, fabsf(load_element(p.x, row, column)));
  float* of_warps = reinterpret_cast<float*>(arch::shared_memory());
  largest = warp_max_float(largest);
  if (threadIdx.x % kElementLanes == 0) of_warps[threadIdx.x / kElementLanes] = largest;
  arch::sync_block();
  for (int warp = 0; warp < kElementThreads / kElementLanes; ++warp)
    largest = fmaxf(largest, of_warps[warp]);

  const int exponent = max(static_cast<int>(arch::as_bits(largest) >> 23) - 14, 1);  // biased
  const float inverse = arch::as_float((254 - exponent) << 23);
  if (threadIdx.x == 0) p.row_scales[row] = arch::as_float(exponent << 23);
  const auto scaled = [&](int column) {
    return column < 0 ? 0 : load_element(p.x, row, column) * inverse;
  };
  const int pairs = p.width / 2;
#pragma unroll 4
  for (int pair = threadIdx.x; pair < pairs; pair += kElementThreads) {
    const Vector<int32_t, 2> columns = source_columns(p, pair);
    p.pairs[row * pairs + pair] = arch::pack_pair<Half>(scaled(columns[0]), scaled(columns[1]));
  }
}

}  // namespace mixgemm
