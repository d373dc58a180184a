// Codes [N, K] as other tools' files pack them. A bit stream has field i at bit i * bits.
#pragma once

#include "core/types.h"

namespace mixgemm {

enum class CodeOrder {
  kRows,     // [N, any], a bit stream along each row
  kColumns,  // [words, N] of 32 bits, a bit stream down each column
  kAwq,      // [K, N / 8] of 32 bits, eight 4-bit codes interleaved in each word
};

struct CheckpointCodes {
  const uint8_t* data;
  int64_t row_bytes;  // of data
  CodeOrder order;
  int bits;
  int bias;  // added to each field modulo 256
  int64_t n, k;
  uint8_t* codes;  // the result, dense [N, K]
};

}  // namespace mixgemm
