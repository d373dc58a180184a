// The exact int8 product, stored as int32 or normalized on the way out.
#pragma once

#include "arch/cluster.cuh"
#include "arch/pdl.cuh"
#include "threadblock/int8_tile.cuh"
#include "threadblock/normalize_span.cuh"
#include "threadblock/team.cuh"
#include "warp/int8_strip.cuh"

namespace mixgemm {

struct Int8MatmulParams {
  Int8Product product;
  int32_t* sums;  // [m][n]; 8-byte aligned
  unsigned row_tiles, column_tiles;
};

template <class Config>
__global__ void __launch_bounds__(Config::kShape.threads(), 2)
    int8_matmul_kernel(const __grid_constant__ Int8MatmulParams params) {
  constexpr Int8TileShape kShape = Config::kShape;
  arch::pdl_trigger();
  const Int8Product& product = params.product;
  // Neighbouring blocks run along the shorter side, so the larger operand leaves memory once.
  const bool rows_first = params.row_tiles < params.column_tiles;
  const unsigned side = rows_first ? params.row_tiles : params.column_tiles;
  const unsigned along = blockIdx.x % side, across = blockIdx.x / side;
  const int64_t first_row = int64_t{rows_first ? along : across} * kShape.m;
  const int first_column = (rows_first ? across : along) * kShape.n;
  const TileRows a(product.a, first_row, product.m, kShape.m);
  const TileRows b(product.b, first_column, product.n, kShape.n);

  arch::pdl_wait();
  const Int8Tile<Config> tile(a, b, product.k);

  int32_t* corner = params.sums + first_row * product.n + first_column;
  const auto at = [&](int row, int column) { return corner + int64_t{row} * product.n + column; };
  if (b.count == kShape.n && product.n % 2 == 0) {
    tile.for_each_pair([&](int row, int column, const SumPair& pair) {
      // As one word, or the compiler splits the store.
      const uint64_t both = uint64_t(pair[1]) << 32 | uint32_t(pair[0]);
      if (row < a.count) *reinterpret_cast<uint64_t*>(at(row, column)) = both;
    });
  } else {
    tile.for_each_pair([&](int row, int column, const SumPair& pair) {
      if (row < a.count && column < b.count) *at(row, column) = pair[0];
      if (row < a.count && column + 1 < b.count) *at(row, column + 1) = pair[1];
    });
  }
}

struct NormalizedMatmulParams {
  Int8Product product;
  Normalization normalization;
  SegmentTable table;
  Divisor segments = table.count;
};

// The fused kernel's shared memory. A tile's sums take the pipeline's place, to be read back by
// rows.
template <class Config>
struct StagedSums {
  static constexpr Int8TileShape kShape = Config::kShape;
  static constexpr int kPitch = kShape.n + 8;  // the four rows of a half-warp's store share no bank
  static_assert(kShape.m * kPitch * sizeof(int32_t) <= kShape.pipeline_bytes());

  union {
    uint8_t pipeline[kShape.pipeline_bytes()];
    int32_t sums[kShape.m][kPitch];
  };
  uint32_t largest[kShape.m];  // so far; each is private to the first thread of the row's team
};

// A block takes one segment of many rows. A segment wider than a tile is multiplied twice, to
// measure it and then to encode it: tiles 2, 1, 0, 1, 2. That is faster than one wide tile, whose
// few rows would each pay more for fetching b.
template <class Config, int Columns, bool MayAdd>
__global__ void __launch_bounds__(Config::kShape.threads(), 2)
    normalized_matmul_kernel(const __grid_constant__ NormalizedMatmulParams params) {
  constexpr Int8TileShape kShape = Config::kShape;
  constexpr int kValues = Columns == 1 ? 8 : 16;  // that a thread holds
  constexpr int kTeamSize = kShape.n / kValues, kTeams = kShape.threads() / kTeamSize;
  static_assert(kTeamSize <= 32 && kShape.m % kTeams == 0, "teams take whole turns, in a warp");
  using Span = NormalizeSpan<Columns, MayAdd, kValues / Columns>;

  arch::pdl_trigger();
  const Int8Product& product = params.product;
  auto& staged = *reinterpret_cast<StagedSums<Config>*>(arch::shared_memory());
  const Team team(team_bits_for(kTeamSize));
  const int segment = params.segments.remainder(blockIdx.x);
  const int64_t first_row = int64_t{params.segments.quotient(blockIdx.x)} * kShape.m;
  const int tiles = ceil_div(params.table.width(segment), kShape.n);
  const TileRows a(product.a, first_row, product.m, kShape.m);

  arch::pdl_wait();
  for (int step = 1 - tiles; step < tiles; ++step) {
    const int first_column = params.table.starts[segment] + max(step, -step) * kShape.n;
    const TileRows b(product.b, first_column, params.table.starts[segment + 1], kShape.n);
    const Int8Tile<Config> tile(a, b, product.k);
    arch::sync_block();
    tile.for_each_pair([&](int row, int column, const SumPair& pair) {
      *reinterpret_cast<SumPair*>(&staged.sums[row][column]) = pair;
    });
    arch::sync_block();

#pragma unroll 1
    for (int row = team.index_in_block(); row < kShape.m; row += kTeams) {
      const bool exists = row < a.count, leads = team.rank() == 0;
      const Span span(params.normalization, staged.sums[row], 1, first_row + row, first_column,
                      exists ? b.count : 0);
      HeldPieces<Span> held(span, team);
      const uint32_t earlier = leads && step > 1 - tiles ? staged.largest[row] : 0;
      const uint32_t largest = team.maximum(max(held.measure(), earlier));
      if (leads) staged.largest[row] = largest;
      if (step >= 0) held.store(span.encoder(largest));
      if (step == 0 && leads && exists) span.store_scale(params.table.first + segment, largest);
    }
    if (step + 1 < tiles) arch::sync_block();
  }
}

inline constexpr int kStripWarps = 16;
inline constexpr int kStripsWidth = kStripWarps * Int8Strip::kColumns;
inline constexpr int kMaxPrefetchBytes = 1 << 16;

// Each token's largest magnitude in each warp, and in a cluster the barrier that awaits the peers'.
struct StripMaxima {
  uint32_t of[Int8Strip::kTokens][kStripWarps];
  uint64_t barrier;

  template <int Blocks>
  __device__ void open() {
    if constexpr (Blocks > 1 && arch::kHasClusters) {
      if (threadIdx.x == 0) arch::init_barrier(&barrier, 1), arch::fence_barrier_init();
      arch::sync_warp();  // ptxas has the whole warp initialize it, which racecheck would report
      if (threadIdx.x == 0) arch::arrive_expecting(&barrier, sizeof(of));
      arch::cluster_arrive();
    }
  }

  // Each quad tells every block its value, and waits for those of all the others.
  template <int Blocks>
  __device__ void share(int token, int warp, uint32_t value) {
    if constexpr (Blocks > 1 && arch::kHasClusters) {
      static_assert(Blocks == 4, "each lane of the quad writes to one");
      arch::cluster_wait();
      arch::store_to_block(&of[token][warp], &barrier, threadIdx.x % 4, value);
      arch::wait_for_stores(&barrier);
    } else {
      if (threadIdx.x % 4 == 0) of[token][warp] = value;
      arch::sync_block();
    }
  }
};

// With few rows the time is all latency, so nothing is staged. Sixteen warps take segment y of 8
// tokens, each up to `Strips` strips of it, and the sums stay in registers across the one barrier.
// One SM is slow to fetch all of b, so on Hopper the warps may be spread over a cluster of
// `Blocks`.
template <int Strips, int Blocks, int Columns, bool MayAdd>
__global__ void __launch_bounds__(32 * kStripWarps / Blocks, 1)
    normalized_strips_kernel(const __grid_constant__ NormalizedMatmulParams params) {
  constexpr int kPieces = 4 / Columns;  // that a thread has of a strip
  using Span = NormalizeSpan<Columns, MayAdd, Strips * kPieces>;

  arch::pdl_trigger();
  const Int8Product& product = params.product;
  const Team quad(2);
  const int first_warp = blockIdx.x % Blocks * (kStripWarps / Blocks);
  const int warp = first_warp + threadIdx.x / 32, token = threadIdx.x % 32 / 4;
  const int segment = blockIdx.y;
  const int first_token = blockIdx.x / Blocks * Int8Strip::kTokens, row = first_token + token;
  const int start = params.table.starts[segment], end = params.table.starts[segment + 1];
  auto& maxima = *reinterpret_cast<StripMaxima*>(arch::shared_memory());
  maxima.open<Blocks>();
  // A prefetch stays right even if the previous kernel is still writing b.
  const int own = start + first_warp * Int8Strip::kColumns;
  const int own_bytes = min(end - own, Blocks > 1 ? kStripsWidth / Blocks : end) * product.k;
  if (first_token == 0 && threadIdx.x == 32 && own_bytes > 0 && product.b.row_stride == product.k)
    arch::prefetch_to_l2(&product.b.at<int8_t>(own, 0), min(own_bytes, kMaxPrefetchBytes));
  const auto column = [&](int strip) { return strip * kStripsWidth + warp * Int8Strip::kColumns; };
  const auto index = [&](int i) {
    return (column(i / kPieces) + 4 * quad.rank()) / Columns + i % kPieces;
  };
  const Span span(params.normalization, nullptr, 0, row, start, row < product.m ? end - start : 0);
  Int8Strip strip(product, first_token, start + column(0), end);

  arch::pdl_wait();
  typename Span::Piece pieces[Span::kHeld];
  uint32_t largest = 0;
#pragma unroll
  for (int first = 0; first < Span::kHeld; first += kPieces) {
    const int first_column = start + column(first / kPieces);
    if (first > 0 && first_column >= end) break;
    if (first > 0) strip = Int8Strip(product, first_token, first_column, end);
#pragma unroll
    for (int i = first; i < first + kPieces; ++i) pieces[i] = span.load_without_sums(index(i));
    const Int4 sums = strip.multiply();
#pragma unroll
    for (int j = 0; j < 4; ++j) pieces[first + j / Columns].sums[j % Columns] = sums[j];
#pragma unroll
    for (int i = first; i < first + kPieces; ++i) {
      const uint32_t own = span.measure(pieces[i], index(i));
      if (index(i) < span.pieces) largest = max(largest, own);
    }
  }

  maxima.share<Blocks>(token, warp, quad.maximum(largest));
  const Word4 four = reinterpret_cast<const Word4*>(maxima.of[token])[quad.rank()];
  largest = quad.maximum(max(max(four[0], four[1]), max(four[2], four[3])));

  const float factor = span.encoder(largest);
#pragma unroll
  for (int i = 0; i < Span::kHeld; ++i)
    if (index(i) < span.pieces) span.store(pieces[i], index(i), factor);
  if (index(0) == 0 && row < product.m) span.store_scale(params.table.first + segment, largest);
}

}  // namespace mixgemm
