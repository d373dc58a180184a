// What the families' launchers share.
#pragma once

#include "core/config.h"
#include "core/schedule.h"
#include "device/gemm.h"

namespace mixgemm {

extern int knobs[8];

// How a family uses a tile.
struct ScheduleOptions {
  int writer_width;
  bool scales_output;    // even for a weight with groups
  void* workspace;
};

Schedule make_schedule(const Tile& tile, const Problem& problem, const ScheduleOptions& options);

// How many chunks each block may ask into L2, for all of them together to take `bytes`.
int lookahead_chunks(const Schedule& schedule, int64_t bytes);

size_t split_workspace_bytes(const Tile& tile, const Problem& problem);

// Finishes a split-K that went through the workspace, and otherwise does nothing.
void launch_sum_splits(const Schedule& schedule, arch::Stream stream);

template <template <class> class Launcher, class Config>
void register_kernel(const Spec& spec) {
  using Kernel = Launcher<Config>;
  const Tile tile{Kernel::kFamily, spec.threadblock, spec.warp, spec.stages, 1};
  gemm_kernels().push_back({tile, kScalarOf<typename Config::Input>, Config::kBits, Config::kMode,
                            spec.most_warps, Kernel::workspace_bytes, Kernel::shared_bytes,
                            Kernel::launch});
}

// Adds a row of the kernel list to gemm_kernels(), in each of the modes.
template <template <class> class Launcher, Spec TheSpec, class Input, int Bits, ScaleMode... Modes>
bool register_kernels() {
  (register_kernel<Launcher, GemmConfig<TheSpec, Input, Bits, Modes>>(TheSpec), ...);
  return true;
}

}  // namespace mixgemm
