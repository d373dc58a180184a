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

Schedule make_schedule(const Gemm& gemm, const Problem& problem, int writer_width,
                       void* workspace = nullptr);

// Finishes a split-K that went through the workspace, and otherwise does nothing.
void launch_sum_splits(const Schedule& schedule, arch::Stream stream);

}  // namespace mixgemm
