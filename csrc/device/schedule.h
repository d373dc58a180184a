// What the families' launchers share.
#pragma once

#include "core/config.h"
#include "core/schedule.h"
#include "device/gemm.h"

namespace mixgemm {

// How a family uses a tile.
struct ScheduleOptions {
  int writer_width;
  bool scales_output;  // even for a weight with groups
  float sum_unit;
  bool clusters;
  void* workspace;  // for a split without them
};

// Whether the output is 16 bits wide, and both halves of each row can be written `elements` at
// once.
bool is_output_aligned(const Problem& problem, int elements);

Schedule make_schedule(const Tile& tile, const Problem& problem, const ScheduleOptions& options);

size_t split_workspace_bytes(const Tile& tile, const Problem& problem);

// Finishes a split-K that went through the workspace, and otherwise does nothing.
void launch_sum_splits(const Schedule& schedule, arch::Stream stream);

template <class Launcher, class Config>
constexpr GemmKernel describe_kernel() {
  const Tile tile{Launcher::kFamily,
                  {Config::kBlockTokens, Config::kBlockChannels, Config::kBlockDepth},
                  {Config::kWarpTokens, Config::kWarpChannels, Config::kWarpDepth},
                  Config::kStages,
                  1};
  return {tile,
          kScalarOf<typename Config::Input>,
          Config::kBits,
          Config::kMode,
          Config::kMaxWarps,
          Launcher::workspace_bytes,
          Launcher::shared_bytes,
          Launcher::launch};
}

// Adds a row of the kernel list to gemm_kernels().
template <template <class> class Launcher, class... Configs>
bool register_kernels() {
  (gemm_kernels().push_back(describe_kernel<Launcher<Configs>, Configs>()), ...);
  return true;
}

}  // namespace mixgemm
