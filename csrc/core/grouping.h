// What turns a product into a grouped one, in which each row of x meets one expert's weight.
//
// A choice is a token paired with one of its top k experts, and is numbered token * top k + j.
#pragma once

#include "core/matrix.h"

namespace mixgemm {

inline constexpr int kMaxExperts = 1024;

// How a grouped kernel finds its rows. Each value has a scheduler of its own.
enum class Routing {
  kDense,
  kSorted,    // Rows are sorted by expert, and a routing kernel has cut them into RowTiles.
  kUnsorted,  // A row of the output is a choice, and each block searches the ids for its own.
  kSumming,   // A row of x is a choice, and each block adds up all those of one token.
};

// The caller's [token][top k] ids, of 32 or 64 bits.
struct ExpertIds {
  const void* data = nullptr;
  int64_t row_stride = 0, column_stride = 0;
  Divisor top_k;
  int choices = 0;
  int experts = 0;
  int wide = false;

  // -1 for an id that names no expert.
  constexpr int checked(int64_t id) const { return id >= 0 && id < experts ? id : -1; }
};

// Neighbouring rows of one expert, as many as a block takes. It is one word, to be one load.
struct RowTile {
  uint64_t word;

  static constexpr RowTile of(int expert, int first_row, int rows) {
    return {uint64_t{static_cast<uint32_t>(expert << 16 | rows)} << 32 | first_row};
  }

  constexpr int first_row() const { return static_cast<uint32_t>(word); }
  constexpr int rows() const { return word >> 32 & 0xffff; }
  constexpr int expert() const { return word >> 48; }
};

// The scales of activations quantized by blocks are copied four tokens at a time. So a block starts
// at a multiple of four rows, and skips those that belong to the expert before.
constexpr int row_alignment(bool block_scales) { return block_scales ? 4 : 1; }

// All the RowTiles of a product, in the order of their rows.
struct TileTable {
  RowTile* tiles = nullptr;  // Those past the count are empty.
  int* count = nullptr;
  int capacity = 0;
  int tile_rows = 0;
  int step = 0;  // An expert's tiles share its rows in whole numbers of these.
  int alignment = 1;

  // The most tiles that any routing gives.
  static constexpr int capacity_for(int rows, int experts, int tile_rows, int alignment) {
    const int64_t padding = int64_t{min(rows, experts)} * (tile_rows + alignment - 2);
    return min<int64_t>(rows, (rows + padding) / tile_rows);
  }
};

struct Grouping {
  Routing routing = Routing::kDense;
  // The previous kernel triggers PDL only after its own wait, and does not write the routing. This
  // one may then read the routing, and so request its weights, before it waits.
  int routing_is_ready = false;
  int experts = 0;
  int64_t expert_bytes = 0;  // from each of an expert's arrays to the next expert's
  int64_t bias_stride = 0;
  TileTable table = {};  // if sorted
  // [sorted row]: its row of x, which a decode kernel gathers. Null if x itself is sorted.
  const int32_t* input_rows = nullptr;
  ExpertIds ids = {};         // if x is not sorted
  Divisor choices_per_x = 1;  // that share a row of x, if unsorted
  Matrix weights = {};        // [token][top k], if summing

  constexpr bool present() const { return routing != Routing::kDense; }
};

// What an unsorted block learns from the ids, in shared memory.
struct ChoiceList {
  static constexpr int kCapacity = 32;

  int expert, count;
  int input_rows[kCapacity], output_rows[kCapacity];
};

}  // namespace mixgemm
