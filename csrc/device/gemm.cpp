#include "device/gemm.h"

#include <stdexcept>

#include "device/families.h"

namespace mixgemm {
namespace {

constexpr int kMaxSplit = 8;  // the largest portable cluster

bool runs(const Spec& spec, const Tile& tile) {
  const Shape &block = tile.threadblock, &warp = tile.warp;
  if (tile.family != spec.family || warp != spec.warp) return false;
  if (tile.split_k < 1 || tile.split_k > kMaxSplit) return false;
  if (tile.family == Family::kMma) return block == spec.threadblock && tile.stages == spec.stages;
  if (block.m != warp.m || block.n % warp.n || block.k % warp.k) return false;
  // Warps that divide K take whole chunks, so that each stage starts one.
  if (block.k != warp.k && warp.k != kChunkDepth) return false;
  const int warps = tile.multiplying_warps();
  return warps >= 1 && warps <= spec.max_warps &&
         (tile.family == Family::kWgmma ? tile.stages >= 2 : tile.stages == spec.stages);
}

const FamilyLauncher& launcher_of(Family family) {
  if (family == Family::kMma) return kMmaLauncher;
  return family == Family::kWgmma ? kWgmmaLauncher : kStreamingLauncher;
}

}  // namespace

// The mma family is the same sm_80 code on every GPU, so it has no clusters.
Gemm::Gemm(const arch::Kernel* kernel, const Spec& spec, const Tile& tile, bool hopper)
    : kernel_(kernel),
      spec_(spec),
      tile_(tile),
      splits_in_cluster_(hopper && tile.split_k > 1 && tile.family != Family::kMma) {
  if (!runs(spec, tile)) throw std::invalid_argument("tile: its kernel cannot run it");
  if (tile.family == Family::kWgmma && !hopper)
    throw std::invalid_argument("tile: wgmma needs a Hopper GPU");
}

size_t Gemm::workspace_bytes(const Problem& problem) const {
  if (tile_.split_k == 1 || splits_in_cluster_) return 0;
  return workspace_index(problem, tile_.split_k, 0, 0) * sizeof(Float2);
}

BlockResources Gemm::resources(const Problem& problem) const {
  return launcher_of(tile_.family).resources(*this, problem);
}

void Gemm::launch(const Problem& problem, void* workspace, arch::Stream stream) const {
  launcher_of(tile_.family).launch(*this, problem, workspace, stream);
}

}  // namespace mixgemm
