// The arguments of the kernels that run around grouped products.
#pragma once

#include "core/grouping.h"
#include "core/problem.h"

namespace mixgemm {

// Sorts choices by expert, for a layer's two products.
struct SortByIds {
  ExpertIds ids;
  TileTable tables[2];
  int32_t* places;       // out, [choice]: its sorted row, or -1
  int32_t* row_tokens;   // out, [row]: its token; may be null
  int32_t* row_experts;  // out, [row]: its expert, or -1; may be null
};

// Reads the ends of rows that the caller sorted, and writes the output of rows past the last one.
struct SplitByEnds {
  Matrix ends;  // int32 [1][experts]
  int experts;
  int m, width;  // of the output
  Epilogue epilogue;
  TileTable table;
  int32_t* row_experts;  // as above
};

// Copies each token's row to the places of its choices. Sizes count 16-bit words.
struct ScatterRows {
  const uint16_t* from;
  int64_t from_stride;
  int words;
  int aligned;  // Rows are whole, aligned vectors of 16 bytes.
  Word4* to;    // [row][vectors]
  Divisor vectors;
  int tokens, top_k;
  const int32_t* places;
};

// Brings each row into the column order of its own expert.
struct PermuteColumns {
  Matrix x;  // [m][k]; int8 codes are in byte_of_column's order, before and after
  void* to;  // [m][width]
  int m, width;
  const int32_t* row_experts;
  const int32_t* columns;  // [width] of the first expert, as in Preparation
  int64_t expert_bytes;
};

// out[token] = residual[token] + the sum over j of weights[token][j] * products[row of the choice].
struct SumChoices {
  ExpertIds ids;
  const int32_t* places;  // null if the products lie in the order of the choices
  Matrix weights;
  Matrix products;  // Rows are padded to whole, aligned runs of eight.
  int tokens, top_k, width;
  Divisor runs;  // in a row
  int aligned;   // The output is 16 bits wide, and its rows are whole, aligned runs too.
  Epilogue epilogue;
};

}  // namespace mixgemm
