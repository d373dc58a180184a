// Widens the codes of a checkpoint, packed as in its file, to one per byte.
#pragma once

#include "core/checkpoint_codes.h"

namespace mixgemm {

// A block covers this many columns, one per thread, and rows. Files that run along N keep
// neighbouring rows in one 32-byte sector, which a thread then finds in L1.
inline constexpr int kCheckpointColumns = 256;
inline constexpr int kCheckpointRows = 16;

// Byte `index` of a row's bit stream.
__device__ inline unsigned stream_byte(const CheckpointCodes& from, int64_t row, int64_t index) {
  if (from.order == CodeOrder::kRows) return from.data[row * from.row_bytes + index];
  return from.data[index / 4 * from.row_bytes + row * 4 + index % 4];
}

__device__ inline unsigned stream_field(const CheckpointCodes& from, int64_t row, int64_t column) {
  const int64_t bit = column * from.bits;
  const int shift = bit % 8;
  unsigned window = stream_byte(from, row, bit / 8);
  if (shift + from.bits > 8) window |= stream_byte(from, row, bit / 8 + 1) << 8;
  return (window >> shift) & ((1u << from.bits) - 1);
}

// A word's nibbles hold rows 0, 2, 4, 6, 1, 3, 5, 7.
__device__ inline unsigned awq_field(const CheckpointCodes& from, int64_t row, int64_t column) {
  const int nibble = row % 8 / 2 + row % 2 * 4;
  return (from.data[column * from.row_bytes + row / 8 * 4 + nibble / 2] >> (nibble % 2 * 4)) & 15;
}

static __global__ void __launch_bounds__(kCheckpointColumns)
    unpack_checkpoint_codes_kernel(const CheckpointCodes from) {
  const unsigned row_blocks = ceil_div(from.n, kCheckpointRows);
  const int64_t first_row = int64_t{blockIdx.x % row_blocks} * kCheckpointRows;
  const int64_t column = int64_t{blockIdx.x / row_blocks} * kCheckpointColumns + threadIdx.x;
  if (column >= from.k) return;

  for (int64_t row = first_row; row < first_row + kCheckpointRows && row < from.n; ++row) {
    const unsigned field = from.order == CodeOrder::kAwq ? awq_field(from, row, column)
                                                         : stream_field(from, row, column);
    from.codes[row * from.k + column] = static_cast<uint8_t>(field + from.bias);
  }
}

}  // namespace mixgemm
