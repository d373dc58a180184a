// A warpgroup's accumulators, and the batches of wgmma instructions that add to them.
#pragma once

#include "arch/wgmma.cuh"
#include "warp/stage_view.cuh"

namespace mixgemm {

// The strips of each warp; the warpgroup's four warps take consecutive ones.
template <class Config>
inline constexpr int kWgmmaWarpStrips = Config::kWarpChannels / (4 * kStripChannels);

template <class Config, class Cell = Float4>
using WarpgroupAccumulators = Cell[kWgmmaWarpStrips<Config>][Config::kTokenTiles];

// The steps of a batch of 16-bit fragments. Two batches are in registers at once, and each must
// keep the tensor cores busy for a wgmma's latency.
template <class Config>
inline constexpr int kFloatBatch = kWgmmaWarpStrips<Config> * Config::kWarpTokens > 32 ? 2 : 4;

// The descriptor of an atom's 16-bit activations.
template <class Config>
__device__ inline uint64_t float_panel(const WarpStage<Config>& stage, int atom) {
  return arch::panel_descriptor(stage.panel()) + atom * Config::kWarpTokens * kPanelBytes / 16;
}

// Calls issue(i) for each of a stage's batches, in straight code. `#pragma unroll` is only a hint,
// and a loop that stayed one would unpack a batch into the registers that a wgmma is still reading.
template <int Batches, class Issue>
__device__ __forceinline__ void for_each_batch(Issue issue) {
  if constexpr (Batches > 1) for_each_batch<Batches - 1>(issue);
  issue.template operator()<Batches - 1>();
}

// Starts the products of a batch of fragments, each 32 bytes further along the panel.
template <class T, class Cell, int Batch, int Strips, int Tiles>
__device__ inline void issue_batch(Cell (&accumulators)[Strips][Tiles],
                                   Word4 (&weights)[Batch][Strips], uint64_t panel,
                                   bool add = true) {
  arch::pin(weights);
  arch::wgmma_fence();
#pragma unroll
  for (int j = 0; j < Batch; ++j)
#pragma unroll
    for (int s = 0; s < Strips; ++s)
      arch::wgmma<T>(accumulators[s], weights[j][s], panel + 2 * j, add || j > 0);
  arch::wgmma_commit();
}

template <class Sums>
__device__ inline void finish_products(Sums& accumulators) {
  arch::wgmma_wait<0>();
  arch::pin(accumulators);
}

}  // namespace mixgemm
