// Which part of a product each block and warp computes. The host works out every quotient.
#pragma once

#include "core/grouping.h"
#include "core/problem.h"
#include "core/tile.h"

namespace mixgemm {

// With int8 input, a quantizing kernel runs just before the GEMM. If the GEMM requested its first
// weights in one burst, the quantizer's loads and stores would queue behind them. So the GEMM
// spreads those requests over about as many cycles as the quantizer takes. Some decode kernels do
// so for their own activations' sake.
inline constexpr int kPacedCycles = 4096;

struct Range {
  int first, count;
};

// Cuts a length into runs that differ by one at most.
class EvenSplit {
 public:
  constexpr EvenSplit(int length, int parts) : base_(length / parts), extra_(length % parts) {}

  constexpr Range operator[](int part) const {
    return {part * base_ + min(part, extra_), base_ + (part < extra_)};
  }

 private:
  int base_, extra_;
};

// Walks the output's tiles in bands of a few token tiles, so that the blocks running at one time
// share their activations and weights in L2.
class TileOrder {
 public:
  static constexpr int kBand = 8;

  struct Position {
    int token_tile, channel_tile;
  };

  constexpr TileOrder(int token_tiles, int channel_tiles)
      : tiles_(token_tiles * channel_tiles),
        full_bands_(token_tiles / kBand),
        band_tiles_(kBand * channel_tiles),
        last_band_(max(token_tiles % kBand, 1)) {}

  constexpr int size() const { return tiles_; }

  constexpr Position operator[](int index) const {
    const int band = band_tiles_.quotient(index), rest = index - band * band_tiles_.value();
    if (band < full_bands_) return {band * kBand + rest % kBand, rest / kBand};
    return {band * kBand + last_band_.remainder(rest), last_band_.quotient(rest)};
  }

 private:
  int tiles_, full_bands_;
  Divisor band_tiles_, last_band_;
};

// The same walk for a grouped product, whose number of token tiles only the GPU knows. Full and
// short tiles often alternate, so the bands are odd: otherwise a persistent block would meet only
// one kind.
class BandOrder {
 public:
  constexpr explicit BandOrder(int channel_tiles)
      : channel_tiles_(channel_tiles), band_tiles_(kBand * channel_tiles) {}

  constexpr int channel_tiles() const { return channel_tiles_; }

  constexpr TileOrder::Position at(int index, int token_tiles) const {
    const int first = band_tiles_.quotient(index) * kBand;
    const uint32_t rest = band_tiles_.remainder(index), height = min(token_tiles - first, kBand);
    const int channel_tile = height == kBand ? rest / kBand : rest / height;
    return {static_cast<int>(first + rest - channel_tile * height), channel_tile};
  }

 private:
  static constexpr int kBand = 7;

  int channel_tiles_;
  Divisor band_tiles_;
};

// One block's unit of work, as a scheduler hands it out.
struct WorkTile {
  int first_token;
  int end_token;   // of the product, or of the expert; the tile's rows from here on do not exist
  int all_tokens;  // the rows of x
  int first_strip;
  int rank;      // among the blocks that divide K
  Range chunks;  // this block's part of K
  // A dense scheduler leaves the rest as it is, and the compiler then drops what depends on it.
  int expert = 0;
  int skipped_tokens = 0;  // the first few are another expert's, and are not written
  // The tokens' rows of x and of the output, where those are not neighbours.
  const int32_t* input_rows = nullptr;
  const int32_t* output_rows = nullptr;

  constexpr int tokens() const { return end_token - first_token; }
  constexpr bool has_tokens() const { return end_token > first_token; }

  // Of the tile's token. Those past the last one read its row again.
  constexpr int input_row(int token) const {
    const int row = min(first_token + token, end_token - 1);
    return input_rows ? input_rows[row] : row;
  }
  constexpr int output_row(int token) const {
    return output_rows ? output_rows[token] : first_token + token;
  }

  constexpr Range columns() const {
    return {chunks.first * kChunkDepth, chunks.count * kChunkDepth};
  }
};

// Where a warp works within its block.
struct WarpPosition {
  int token, strip, slice;
};

// How a block adds up its warps' accumulators in shared memory; see
// threadblock/block_reduction.cuh. Sizes and places count pairs of floats.
struct ReductionLayout {
  Divisor columns;   // threads side by side along a token's row
  int rows_at_once;  // and one below the other
  int owners;        // blocks that share out the tokens
  int token_step;    // from one of a thread's tokens to its next
  int pitch;         // of a row
  int slice_pairs;
  int final_parts, final_stride;  // the last addition's terms: ranks in a cluster, else slices
  int peer_partials_at, barrier_at;

  constexpr int bytes() const { return (barrier_at + 2) * sizeof(Float2); }
};

// The workspace of a split-K without clusters is [rank][token][pair of channels].
constexpr int64_t workspace_index(const Problem& problem, int rank, int token, int pair) {
  return (int64_t{rank} * problem.m + token) * problem.weight.strips() * kStripPairs + pair;
}

// The argument of every GEMM kernel. What a block needs to request its weights comes first, because
// every further line of the constant cache costs another miss.
struct Schedule {
  Divisor warps_n;
  int slices;  // warps that divide K within a block
  int block_strips;
  int strips;
  EvenSplit chunks;  // among the blocks of a split
  const uint8_t* codes;
  const uint8_t* records;
  uint64_t strip_code_bytes;
  uint64_t strip_record_bytes;
  Divisor group_steps;
  int record_bytes;
  int block_tokens;
  Divisor split;  // blocks that divide K
  Problem problem;
  Float2* workspace;  // for a split-K without clusters, else null
  int pairs;
  int clustered;
  int aligned_output;  // 16 bits wide, and no thread's channels are ragged or misaligned
  int plain_output;    // the same, with no activation, gate, residual or workspace
  ReductionLayout reduction;
  BandOrder bands;
  Divisor choice_slices;  // the warps of a summing block that share a choice
  Grouping grouping;
  TileOrder order;  // For wgmma, whose own parameters follow.
  int work_tiles;   // the output's tiles, times the split

  constexpr int64_t expert_offset(int expert) const { return expert * grouping.expert_bytes; }
  constexpr int group_of_step(int step) const { return group_steps.quotient(step); }
};

}  // namespace mixgemm
