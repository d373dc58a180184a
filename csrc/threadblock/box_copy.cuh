// Writes a warpgroup's box of output with ordinary stores. An expert's last tile ends at a row that
// only the GPU knows, and TMA would write on into the next expert's.
#pragma once

#include "core/schedule.h"

namespace mixgemm {

// The box is as TmaEpilogue fills it, and starts at `first_pair`.
template <int Tokens, int RowBytes>
__device__ inline void copy_box(const Schedule& schedule, const uint8_t* box, const WorkTile& work,
                                int first_pair) {
  constexpr int kUnits = RowBytes / 16, kRowsAtOnce = 128 / kUnits;
  const Epilogue& epilogue = schedule.problem.epilogue;
  const int unit = threadIdx.x % kUnits, first_row = threadIdx.x % 128 / kUnits;
  const int pair = first_pair + 8 * unit;
  if (pair >= schedule.pairs) return;
  const int swizzle = RowBytes == 128 ? first_row % 8 : first_row % 8 / 2;
  const uint8_t* from = box + first_row * RowBytes + 16 * (unit ^ swizzle);
  uint16_t* to = static_cast<uint16_t*>(epilogue.out) +
                 (work.first_token + first_row) * epilogue.out_stride + pair;
#pragma unroll 2
  for (int row = first_row; row < work.tokens(); row += kRowsAtOnce) {
    if (row >= work.skipped_tokens) {
      *reinterpret_cast<Word4*>(to) = *reinterpret_cast<const Word4*>(from);
      if (!epilogue.gated)
        *reinterpret_cast<Word4*>(to + schedule.pairs) =
            *reinterpret_cast<const Word4*>(from + Tokens * RowBytes);
    }
    from += kRowsAtOnce * RowBytes, to += kRowsAtOnce * epilogue.out_stride;
  }
}

}  // namespace mixgemm
