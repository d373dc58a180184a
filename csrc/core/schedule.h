// Which part of a product each block and warp computes. The host works out every quotient.
#pragma once

#include "core/problem.h"
#include "core/tile.h"

namespace mixgemm {

struct Range {
  int first, count;
};

// Cuts a length into runs that differ by one at most.
class EvenSplit {
 public:
  constexpr EvenSplit(int length, int parts) : base_(length / parts), extra_(length % parts) {}

  constexpr Range operator[](int part) const {
    return {part * base_ + lesser(part, extra_), base_ + (part < extra_)};
  }

 private:
  int base_, extra_;
};

// Walks the output's tiles in bands of a few token tiles, so that the blocks running at one time
// share their activations and weights in L2.
class TileOrder {
 public:
  struct Position {
    int token_tile, channel_tile;
  };

  constexpr TileOrder(int token_tiles, int channel_tiles)
      : tiles_(token_tiles * channel_tiles),
        full_bands_(token_tiles / kBand),
        band_tiles_(kBand * channel_tiles),
        last_band_(greater(token_tiles % kBand, 1)) {}

  constexpr int size() const { return tiles_; }

  constexpr Position operator[](int index) const {
    const int band = band_tiles_.quotient(index), rest = index - band * band_tiles_.value();
    if (band < full_bands_) return {band * kBand + rest % kBand, rest / kBand};
    return {band * kBand + last_band_.remainder(rest), last_band_.quotient(rest)};
  }

 private:
  static constexpr int kBand = 8;

  int tiles_, full_bands_;
  Divisor band_tiles_, last_band_;
};

// A block's place: its corner of the output, and its rank among those that divide K there.
struct BlockPosition {
  int first_token, first_strip, rank;
};

// The argument of every GEMM kernel.
struct Schedule {
  Problem problem;
  const float* output_scales;  // the channel scales if the epilogue applies them, else null
  Float4* workspace;           // for a split-K without clusters, else null
  uint64_t strip_code_bytes;
  uint64_t strip_record_bytes;
  int record_bytes;
  int pairs;
  int strips;
  bool plain_output;  // 16 bits wide, with no activation, gate or residual
  int block_tokens;
  int block_strips;
  int slices;  // warps that divide K within a block
  Divisor warps_n;
  Divisor split;  // blocks that divide K
  Divisor group_steps;
  Divisor writer_columns;  // threads side by side in the epilogue
  int inbox_rows;          // token pairs whose sums one block adds up
  TileOrder order;
  EvenSplit chunks;  // among the blocks of a split

  constexpr bool clustered() const { return split.value() > 1 && !workspace; }
  constexpr int group_of_step(int step) const { return group_steps.quotient(step); }

  constexpr BlockPosition block(int index) const {
    const TileOrder::Position tile = order[split.quotient(index)];
    return {tile.token_tile * block_tokens, tile.channel_tile * block_strips,
            split.remainder(index)};
  }
};

}  // namespace mixgemm
