// The quantized product's entry point. The host side knows tiles, and nothing of weight formats.
#pragma once

#include "arch/launch.h"
#include "core/grouping.h"
#include "core/problem.h"
#include "core/tile.h"

namespace mixgemm {

// What a block of a launch occupies.
struct BlockResources {
  int threads;
  int registers;  // per thread
  int shared_bytes;
};

// A kernel and a tile that it runs. It serves, from any thread, the problems that the kernel's
// format and input type accept. Which tiles fit a GPU is for the caller to know.
class Gemm {
 public:
  // `hopper` allows clusters and wgmma. Without a `kernel`, all but `launch` works. Throws
  // std::invalid_argument if a kernel of this `spec` cannot run the tile.
  Gemm(const arch::Kernel* kernel, const Spec& spec, const Tile& tile, bool hopper);

  const Spec& spec() const { return spec_; }
  const Tile& tile() const { return tile_; }
  const arch::Kernel& kernel() const { return *kernel_; }
  bool splits_in_cluster() const { return splits_in_cluster_; }
  const Grouping& grouping() const { return grouping_; }

  // For one grouped product. The kernel has the scheduler of its routing, and does not split K.
  Gemm grouped(const Grouping& grouping) const {
    Gemm gemm = *this;
    gemm.grouping_ = grouping;
    return gemm;
  }

  // Scratch for a split-K without clusters: 16-byte aligned, with any contents.
  size_t workspace_bytes(const Problem& problem) const;

  BlockResources resources(const Problem& problem) const;

  // On the current device. Neither synchronizes nor allocates.
  void launch(const Problem& problem, void* workspace, arch::Stream stream) const;

 private:
  const arch::Kernel* kernel_;
  Spec spec_;
  Tile tile_;
  bool splits_in_cluster_;
  Grouping grouping_;
};

}  // namespace mixgemm
