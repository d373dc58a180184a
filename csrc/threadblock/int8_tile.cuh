// One block's tile of an int8 product on plain row-major operands: a pipeline of cp.async stages
// feeds ldmatrix and the integer MMA.
#pragma once

#include "arch/memory.cuh"
#include "arch/mma.cuh"
#include "arch/simt.cuh"
#include "core/integer.h"

namespace mixgemm {

using SumPair = Vector<int32_t, 2>;

struct Int8TileShape {
  int m, n, k;
  int warp_m, warp_n;
  int stages;

  constexpr int threads() const { return 32 * (m / warp_m) * (n / warp_n); }
  constexpr int stage_bytes() const { return (m + n) * k; }
  constexpr int pipeline_bytes() const { return stages * stage_bytes(); }
};

// The rows of one operand that a tile covers. Those from `count` on read as zeros.
struct TileRows {
  const int8_t* data;
  int64_t stride;
  int count;

  __device__ TileRows(const Matrix& matrix, int64_t first, int64_t end, int most)
      : data(&matrix.at<int8_t>(first, 0)),
        stride(matrix.row_stride),
        count(static_cast<int>(min<int64_t>(end - first, most))) {}
};

// Config::kShape is an Int8TileShape. The pipeline lies at the start of shared memory.
template <class Config>
class Int8Tile {
  static constexpr Int8TileShape kShape = Config::kShape;
  static constexpr int kUnitBytes = 16;
  static constexpr int kRowUnits = kShape.k / kUnitBytes;
  static constexpr int kRowBlocks = kShape.warp_m / 16;
  static constexpr int kColumnBlocks = kShape.warp_n / 8;
  static_assert(kShape.k == 64 || kShape.k == 128, "the swizzle covers rows of 64 or 128 bytes");
  static_assert(kShape.warp_m % 16 == 0 && kShape.warp_n % 16 == 0, "ldmatrix takes 16 rows");

 public:
  // A barrier must come between this and any other use of the pipeline's memory.
  __device__ Int8Tile(const TileRows& a, const TileRows& b, int k) {
    const int depths = ceil_div(k, kShape.k);
    const auto request = [&](int depth) {
      if (depth < depths) {
        copy_rows<kShape.m>(stage(depth), a, depth * kShape.k, k);
        copy_rows<kShape.n>(stage(depth) + kShape.m * kShape.k, b, depth * kShape.k, k);
      }
      arch::commit_copies();
    };
#pragma unroll 1
    for (int depth = 0; depth < kShape.stages - 1; ++depth) request(depth);
#pragma unroll 1
    for (int depth = 0; depth < depths; ++depth) {
      arch::wait_for_copies<kShape.stages - 2>();
      arch::sync_block();  // this stage has arrived, and every warp has left the one before
      request(depth + kShape.stages - 1);
      accumulate(stage(depth));
    }
  }

  // Calls visit(row, column, pair) for this thread's sums, two neighbouring columns at a time.
  template <class Visit>
  __device__ void for_each_pair(Visit visit) const {
    const int row = warp_row() + lane() / 4, column = warp_column() + lane() % 4 * 2;
#pragma unroll
    for (int i = 0; i < 2 * kRowBlocks; ++i)
#pragma unroll
      for (int j = 0; j < kColumnBlocks; ++j) {
        const Int4& sums = sums_[i / 2][j];
        visit(row + 8 * i, column + 8 * j, SumPair{sums[i % 2 * 2], sums[i % 2 * 2 + 1]});
      }
  }

 private:
  __device__ static unsigned lane() { return threadIdx.x % 32; }
  __device__ static unsigned warp_row() {
    return threadIdx.x / 32 / (kShape.n / kShape.warp_n) * kShape.warp_m;
  }
  __device__ static unsigned warp_column() {
    return threadIdx.x / 32 % (kShape.n / kShape.warp_n) * kShape.warp_n;
  }

  __device__ static uint8_t* stage(unsigned depth) {
    return arch::shared_memory() + depth % kShape.stages * kShape.stage_bytes();
  }

  // Swizzled, so that one unit of eight neighbouring rows covers all 32 banks.
  __device__ static unsigned unit_at(unsigned row, unsigned unit) {
    return row * kShape.k + (unit ^ row * kRowUnits / 8 % kRowUnits) * kUnitBytes;
  }

  template <int Rows>
  __device__ static void copy_rows(uint8_t* to, const TileRows& rows, int first_column, int k) {
    constexpr int kRowsAtOnce = kShape.threads() / kRowUnits;
    const int row = threadIdx.x / kRowUnits, unit = threadIdx.x % kRowUnits;
    const int column = first_column + unit * kUnitBytes;
    if (Rows < kRowsAtOnce && row >= Rows) return;
    const int8_t* from = rows.data + row * rows.stride + column;
#pragma unroll
    for (int i = 0; i < Rows; i += kRowsAtOnce)
      arch::copy_async(to + unit_at(row, unit) + i * kShape.k, from + i * rows.stride,
                       row + i < rows.count && column < k);
  }

  __device__ void accumulate(const uint8_t* stage) {
    // ldmatrix yields the A operand of 16 rows, or the B operands of two blocks of 8 columns.
    const unsigned a_row = warp_row() + lane() % 16, a_unit = lane() / 16;
    const unsigned b_row = kShape.m + warp_column() + lane() / 16 * 8 + lane() % 8;
    const unsigned b_unit = lane() / 8 % 2;
#pragma unroll
    for (int unit = 0; unit < kRowUnits; unit += 2) {
      Word4 a[kRowBlocks];
#pragma unroll
      for (int i = 0; i < kRowBlocks; ++i)
        a[i] = arch::load_matrices(stage + unit_at(a_row, unit + a_unit) + 16 * i * kShape.k);
#pragma unroll
      for (int j = 0; j < kColumnBlocks; j += 2) {
        const Word4 b =
            arch::load_matrices(stage + unit_at(b_row, unit + b_unit) + 8 * j * kShape.k);
#pragma unroll
        for (int i = 0; i < kRowBlocks; ++i) {
          arch::mma_int8(sums_[i][j], a[i], b[0], b[1]);
          arch::mma_int8(sums_[i][j + 1], a[i], b[2], b[3]);
        }
      }
    }
  }

  Int4 sums_[kRowBlocks][kColumnBlocks] = {};
};

}  // namespace mixgemm
