// The kernels that cut a grouped product's rows into tiles. Thread e of a block looks after expert
// e.
#pragma once

#include "arch/counting.cuh"
#include "arch/pdl.cuh"
#include "core/routing.h"
#include "core/schedule.h"
#include "kernel/elements.cuh"
#include "warp/expert_ids.cuh"
#include "warp/lane.cuh"

namespace mixgemm {

inline constexpr int kRouteThreads = kMaxExperts;

struct RouteMemory {
  int of_experts[kMaxExperts];
  int of_warps[kRouteThreads / 32];

  __device__ static RouteMemory& get() {
    return *reinterpret_cast<RouteMemory*>(arch::shared_memory());
  }
};

template <class Combine>
__device__ inline int scan_warp(int value, Combine combine) {
#pragma unroll
  for (int distance = 1; distance < 32; distance *= 2) {
    const int other = arch::shuffle(value, lane_index() - distance);
    if (lane_index() >= distance) value = combine(value, other);
  }
  return value;
}

struct Scan {
  int inclusive, total;
};

// Combines the values of the threads up to this one. They are not negative.
template <class Combine>
__device__ inline Scan scan_block(int value, Combine combine) {
  int* of_warps = RouteMemory::get().of_warps;
  const int warp = threadIdx.x / 32;
  value = scan_warp(value, combine);
  if (lane_index() == 31) of_warps[warp] = value;
  arch::sync_block();
  const int warps = scan_warp(of_warps[lane_index()], combine);
  arch::sync_block();
  const int before = arch::shuffle(warps, warp - 1);
  return {warp ? combine(value, before) : value, arch::shuffle(warps, 31)};
}

__device__ inline Scan add_up_block(int value) {
  return scan_block(value, [](int a, int b) { return a + b; });
}

// This thread's expert has the rows from `begin` up to `end`. Its tiles share them evenly, because
// a very short tile takes as long to unpack as a full one.
__device__ inline void write_tiles(const TileTable& table, int begin, int end) {
  const int start = begin & -table.alignment;
  const int count = end > begin ? ceil_div(end - start, table.tile_rows) : 0;
  const auto [inclusive, total] = add_up_block(count);
  const EvenSplit steps(ceil_div(end - start, table.step), max(count, 1));
  for (int i = 0; i < count; ++i) {
    const int row = start + steps[i].first * table.step, first = max(row, begin);
    const int rows = min(steps[i].count * table.step, end - row) - (first - row);
    table.tiles[inclusive - count + i] = RowTile::of(threadIdx.x, first, rows);
  }
  for (int i = total + threadIdx.x; i < table.capacity; i += kRouteThreads) table.tiles[i] = {};
  if (threadIdx.x == 0) *table.count = total;
}

// Adds the choices from `begin` up to `end` to their experts' counters. The whole block calls it.
__device__ inline void count_choices(const ExpertIds& ids, int begin, int end, int* counters) {
  constexpr int kBatch = 8;  // loads in flight
#pragma unroll 1
  for (int first = begin + threadIdx.x; first < end; first += kBatch * kRouteThreads) {
    int64_t loaded[kBatch];
#pragma unroll
    for (int i = 0; i < kBatch; ++i)
      loaded[i] = first + i * kRouteThreads < end ? load_id(ids, first + i * kRouteThreads) : -1;
#pragma unroll
    for (int i = 0; i < kBatch; ++i)
      if (const int expert = ids.checked(loaded[i]); expert >= 0)
        arch::increment(counters + expert);
  }
  arch::sync_block();
}

// A counting sort. Every block counts all the choices, so that it need not wait for another, and
// places one for each of its threads. Two more blocks write a table each.
//
// The order of an expert's rows changes from run to run, which no result can show: a row's sums do
// not depend on its place in a tile.
static __global__ void __launch_bounds__(kRouteThreads)
    sort_by_ids_kernel(const __grid_constant__ SortByIds p) {
  const int choices = p.ids.choices, choice = global_thread();
  const int first = min<int>(blockIdx.x * kRouteThreads, choices);
  int* counters = RouteMemory::get().of_experts;
  counters[threadIdx.x] = 0;
  arch::sync_block();
  arch::pdl_wait();
  arch::pdl_trigger();
  const int64_t id = choice < choices ? load_id(p.ids, choice) : -1;
  count_choices(p.ids, 0, first, counters);
  const int expert = p.ids.checked(id), rank = expert < 0 ? 0 : arch::increment(counters + expert);
  arch::sync_block();
  count_choices(p.ids, first + kRouteThreads, choices, counters);

  const int count = counters[threadIdx.x];
  const auto [end, rows] = add_up_block(count);
  if (first == choices) return write_tiles(p.tables[blockIdx.x % 2], end - count, end);
  counters[threadIdx.x] = end - count;
  arch::sync_block();
  if (choice >= choices) return;
  const int place = p.places[choice] = expert < 0 ? -1 : counters[expert] + rank;
  if (p.row_tokens && place >= 0) p.row_tokens[place] = p.ids.top_k.quotient(choice);
  if (p.row_experts && place >= 0) p.row_experts[place] = expert;
  if (p.row_experts && choice >= rows) p.row_experts[choice] = -1;
}

// The first expert that ends after this row, or -1.
__device__ inline int expert_of_row(const int* ends, int row) {
  int expert = 0;
  for (int step = kMaxExperts / 2; step > 0; step /= 2)
    if (ends[expert + step - 1] <= row) expert += step;
  return row < ends[expert] ? expert : -1;
}

// Each end is clamped between the one before it and m. Every block works that out for itself.
static __global__ void __launch_bounds__(kRouteThreads)
    split_by_ends_kernel(const __grid_constant__ SplitByEnds p) {
  arch::pdl_wait();
  arch::pdl_trigger();
  const int expert = threadIdx.x, given = expert < p.experts ? p.ends.at<int32_t>(0, expert) : 0;
  const auto [end, rows] =
      scan_block(min(max(given, 0), p.m), [](int a, int b) { return max(a, b); });
  int* ends = RouteMemory::get().of_experts;
  ends[expert] = end;
  arch::sync_block();
  if (blockIdx.x == 0) write_tiles(p.table, expert ? ends[expert - 1] : 0, end);

  if (p.row_experts)
    for (int64_t row = global_thread(); row < p.m; row += gridDim.x * kRouteThreads)
      p.row_experts[row] = expert_of_row(ends, row);

  const Epilogue& e = p.epilogue;
  for (int64_t row = rows + blockIdx.x; row < p.m; row += gridDim.x)
    for (int column = threadIdx.x; column < p.width; column += kRouteThreads)
      store_float(e.out, row * e.out_stride + column, e.out_type,
                  e.residual
                      ? load_float(e.residual, row * e.residual_stride + column, e.residual_type)
                      : 0);
}

}  // namespace mixgemm
