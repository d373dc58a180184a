// Which part of a product each block and warp computes. The host works out every quotient.
#pragma once

#include "core/problem.h"
#include "core/tile.h"

namespace mixgemm {

// Activations that have yet to be quantized would queue, on their way to the quantizer and back,
// behind one burst of requests for weights. So for about as long as that kernel takes, the integer
// path asks for them at a steady pace.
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

// A block's place: its corner of the output, and its rank among those that divide K there.
struct BlockPosition {
  int first_token, first_strip, rank;
};

// Where a warp works within its block.
struct WarpPosition {
  int token, strip, slice;
};

// How a block adds up its sums in shared memory; see threadblock/block_reduction.cuh. Sizes and
// places count pairs of floats.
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

// The argument of every GEMM kernel. What a block needs to request its weights comes first, since
// each line of the constant cache is a miss of its own.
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
  Problem problem;
  const float* output_scales;  // the channel scales if the epilogue applies them, else null
  Float2* workspace;           // for a split-K without clusters, else null
  float sum_unit;              // what a sum of one is worth, before those scales
  int pairs;
  int block_tokens;
  Divisor split;  // blocks that divide K
  int clustered;
  int aligned_output;  // 16 bits wide, and no thread's channels are ragged or misaligned
  int plain_output;    // the same, with no activation, gate, residual or workspace
  ReductionLayout reduction;
  TileOrder order;

  constexpr int group_of_step(int step) const { return group_steps.quotient(step); }

  constexpr BlockPosition block(int index) const {
    const TileOrder::Position tile = order[split.quotient(index)];
    return {tile.token_tile * block_tokens, tile.channel_tile * block_strips,
            split.remainder(index)};
  }

  // The block's part of K.
  constexpr Range columns(const BlockPosition& block) const {
    const Range own = chunks[block.rank];
    return {own.first * kChunkDepth, own.count * kChunkDepth};
  }
};

}  // namespace mixgemm
