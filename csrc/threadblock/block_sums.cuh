// Adds up what a block's warps, and the blocks of a split-K, found for one tile of the output.
//
// Every warp posts its accumulators to an inbox in shared memory, as cells laid out
// [slice of K][pair of tokens][pair of channels]. In a cluster the token pairs are dealt out among
// the blocks, and each cell goes to its owner's inbox. After one barrier the slices are added in
// order, in float32: no atomics, and the same bits every time. Without clusters each block of a
// split leaves its total in the workspace, for a second kernel.
#pragma once

#include "arch/cluster.cuh"
#include "threadblock/epilogue.cuh"
#include "warp/lane.cuh"

namespace mixgemm {

// Two cells of padding keep the four rows that a quad writes in different banks.
constexpr int inbox_pitch(int block_strips) { return block_strips * kStripPairs + 2; }

constexpr int inbox_slices(const Schedule& schedule) {
  return schedule.slices * (schedule.clustered() ? schedule.split.value() : 1);
}

// A barrier, then the cells.
constexpr int inbox_bytes(const Schedule& schedule) {
  return 16 + inbox_slices(schedule) * schedule.inbox_rows * inbox_pitch(schedule.block_strips) * 16;
}

// The workspace is [rank][pair of tokens][pair of channels].
constexpr int64_t workspace_index(const Problem& problem, int rank, int token_pair, int pair) {
  return (int64_t{rank} * ceil_div(problem.m, 2) + token_pair) * problem.weight.strips() *
             kStripPairs +
         pair;
}

__device__ inline void add_cell(Float4& total, const Float4& cell) {
#pragma unroll
  for (int i = 0; i < 4; ++i) total[i] += cell[i];
}

template <int Width>
class BlockSums {
 public:
  __device__ BlockSums(const Schedule& schedule, const BlockPosition& block, uint8_t* inbox)
      : schedule_(schedule),
        block_(block),
        barrier_(reinterpret_cast<uint64_t*>(inbox)),
        inbox_(reinterpret_cast<Float4*>(inbox) + 1),
        writer_(schedule, block.first_strip * kStripPairs + column()) {}

  __device__ void load_bias() { writer_.load_bias(); }

  // Tells the cluster that this block runs and has no other use for its inbox.
  __device__ void open_inbox() const {
    if constexpr (arch::kHasClusters) {
      if (!schedule_.clustered()) return;
      if (threadIdx.x == 0) {
        const int own_rows = schedule_.split.quotient(rows() + schedule_.split.value() - 1 - block_.rank);
        arch::expect_stores(barrier_, own_rows * inbox_slices(schedule_) * schedule_.block_strips *
                                          kStripPairs * sizeof(Float4));
      }
      arch::cluster_arrive();
    }
  }

  // `strip` and `tile` place the warp's accumulators in the block's.
  template <int Strips, int Tiles>
  __device__ void post(const Float4 (&sums)[Strips][Tiles], int slice, int strip, int tile) const {
    if constexpr (arch::kHasClusters) {
      if (schedule_.clustered()) {
        arch::cluster_wait();
        const int place = block_.rank * schedule_.slices + slice;
        return for_each_cell(sums, strip, tile, [&](int row, int pair, const Float4& cell) {
          arch::store_to_block(at(place, schedule_.split.quotient(row), pair),
                               barrier_, schedule_.split.remainder(row), cell);
        });
      }
    }
    for_each_cell(sums, strip, tile,
                  [&](int row, int pair, const Float4& cell) { *at(slice, row, pair) = cell; });
  }

  // The first `threads` threads call it, and `sync` is a barrier among them.
  template <class Sync>
  __device__ void finish(int threads, const float* row_scales, Sync sync) const {
    int first_row = 0, row_step = 1;
    if (arch::kHasClusters && schedule_.clustered()) {
      first_row = block_.rank, row_step = schedule_.split.value();
      if constexpr (arch::kHasClusters) arch::wait_for_stores(barrier_);
    } else {
      sync();
    }
    const int rows_at_once = schedule_.writer_columns.quotient(threads);
    const int own_row = schedule_.writer_columns.quotient(threadIdx.x);
    if (own_row >= rows_at_once || writer_.first_pair() >= schedule_.pairs) return;
#pragma unroll 1
    for (int row = own_row; first_row + row * row_step < rows(); row += rows_at_once) {
      Float4 cells[Width];
      add_slices(cells, row);
      const int token_pair = block_.first_token / 2 + first_row + row * row_step;
      if (schedule_.workspace) {
        const int64_t index =
            workspace_index(schedule_.problem, block_.rank, token_pair, writer_.first_pair());
#pragma unroll
        for (int i = 0; i < Width; ++i) schedule_.workspace[index + i] = cells[i];
      } else {
        writer_.write(2 * token_pair, cells, row_scales);
      }
    }
  }

 private:
  __device__ int column() const { return Width * schedule_.writer_columns.remainder(threadIdx.x); }

  __device__ int rows() const {
    return (lesser(schedule_.block_tokens, schedule_.problem.m - block_.first_token) + 1) >> 1;
  }

  __device__ Float4* at(int slice, int row, int pair) const {
    return inbox_ + (slice * schedule_.inbox_rows + row) * inbox_pitch(schedule_.block_strips) + pair;
  }

  template <int Strips, int Tiles, class Visit>
  __device__ void for_each_cell(const Float4 (&sums)[Strips][Tiles], int strip, int tile,
                                Visit visit) const {
#pragma unroll
    for (int i = 0; i < Tiles; ++i) {
      const int row = 4 * (tile + i) + lane_in_quad();
      if (row >= rows()) continue;
#pragma unroll
      for (int s = 0; s < Strips; ++s)
        visit(row, (strip + s) * kStripPairs + quad_index(), sums[s][i]);
    }
  }

  __device__ void add_slices(Float4 (&cells)[Width], int row) const {
    const Float4* cell = at(0, row, column());
    const int stride = schedule_.inbox_rows * inbox_pitch(schedule_.block_strips);
#pragma unroll
    for (int i = 0; i < Width; ++i) cells[i] = cell[i];
#pragma unroll(4 / Width)
    for (int slice = 1; slice < inbox_slices(schedule_); ++slice)
#pragma unroll
      for (int i = 0; i < Width; ++i) add_cell(cells[i], cell[slice * stride + i]);
  }

  const Schedule& schedule_;
  BlockPosition block_;
  uint64_t* barrier_;
  Float4* inbox_;
  OutputWriter<Width> writer_;
};

}  // namespace mixgemm
