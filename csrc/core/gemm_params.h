// The arguments of the decode and mma kernels, and the sizes that their launches share with them.
#pragma once

#include "core/schedule.h"
#include "core/stage.h"

namespace mixgemm {

// The pairs of channels that one thread writes. The decode kernel spreads them over the most
// threads, because its whole launch waits for the epilogue.
inline constexpr int kDecodeWriterWidth = 1;
inline constexpr int kStagedWriterWidth = 4;

// The grid is (rank in the split, channel tile, token tile).
struct DecodeParams {
  int first_token_tile, first_channel_tile;
  int lookahead;  // chunks that a block prefetches into L2, beyond those in its registers
  uint16_t pace;  // cycles from one chunk's request to the next, or 0; see kPacedCycles
  // Short kernels trigger PDL only after their own wait. Otherwise several launches queue up and
  // their blocks spread unevenly over the SMs.
  uint16_t delays_pdl_trigger;
  Schedule schedule;
};

struct MmaParams {
  Schedule schedule;
  StageLayout layout;
};

// A decode block that quantizes its own input keeps the codes of so many tokens in shared memory.
// Those of more go straight into registers.
inline constexpr int kMaxSharedTokens = 2;
inline constexpr int kMaxFragmentTokens = 16;
inline constexpr int kMaxQuantizingWarps = 32;

// For any codes, each warp's largest magnitudes, and the scales.
constexpr int quantized_tokens_bytes(int m, int k) {
  if (m > kMaxSharedTokens) return 2 * kMaxQuantizingWarps * kMaxFragmentTokens * 4;
  return m * (k + kMaxQuantizingWarps * 4) + k / kChunkDepth * block_scale_stride(m) * 4;
}

}  // namespace mixgemm
