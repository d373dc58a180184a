// The families' launchers, and what they share.
#pragma once

#include "core/schedule.h"
#include "device/gemm.h"

namespace mixgemm {

struct FamilyLauncher {
  BlockResources (*resources)(const Gemm&, const Problem&);
  void (*launch)(const Gemm&, const Problem&, void* workspace, arch::Stream);
};

extern const FamilyLauncher kStreamingLauncher;  // decode and dp4a
extern const FamilyLauncher kMmaLauncher;
extern const FamilyLauncher kWgmmaLauncher;

// Whether the output is 16 bits wide, and both halves of each row can be written `elements` at
// once.
bool is_output_aligned(const Problem& problem, int elements);

constexpr int64_t code_bytes(const PackedWeight& weight) {
  return weight.strips() * weight.strip_code_bytes();
}

// The codes of one chunk for every block.
constexpr int64_t round_bytes(const Tile& tile, const PackedWeight& weight) {
  return int64_t{weight.strips()} * chunk_bytes(weight.bits) * tile.split_k;
}

// The chunks that each block prefetches, for so many bytes in all.
constexpr int lookahead_for(int64_t bytes, const Tile& tile, const PackedWeight& weight) {
  constexpr int64_t kMaxLookahead = 256;  // keeps one request under a megabyte
  return static_cast<int>(min(bytes / round_bytes(tile, weight), kMaxLookahead));
}

Schedule make_schedule(const Gemm& gemm, const Problem& problem, int writer_width,
                       void* workspace = nullptr);

// Finishes a split-K that went through the workspace, and otherwise does nothing.
void launch_sum_splits(const Schedule& schedule, arch::Stream stream);

}  // namespace mixgemm
