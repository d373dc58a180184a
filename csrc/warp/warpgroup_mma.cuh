// A warpgroup's product over its part of the pipeline's stages.
#pragma once

#include "warp/warpgroup_bytes.cuh"
#include "warp/warpgroup_floats.cuh"
#include "warp/warpgroup_fp8.cuh"
#include "warp/warpgroup_scaled_sums.cuh"

namespace mixgemm {

// Folding MXFP4's scales costs instructions for each weight, and saves them for each token.
template <class Config>
inline constexpr bool kFoldsScales =
    Config::Scales::kPowersOfTwo && Config::kBits == 4 && Config::kWarpTokens >= 64;

// Adds up the stages of a PipelineReader, in the loop that the scales call for.
template <class Config, class Reader>
__device__ inline void multiply_stages(WarpgroupAccumulators<Config>& accumulators, Reader& reader,
                                       const PackedWeight& weight, int first_strip) {
  if constexpr (kScalesSums<Config>) {
    multiply_and_scale_sums<Config>(accumulators, reader, weight.format);
  } else if constexpr (!Config::Input::kQuantized) {
    arch::pin(accumulators);
    multiply_floats<Config>(accumulators, reader, weight, first_strip);
  } else if constexpr (Config::kFineGroups) {
    WarpgroupByteProduct<Config> product;
    // From the first chunk that does not fold, each group is scaled by itself.
    if constexpr (kFoldsScales<Config>)
      multiply_chunks<Config>(accumulators, reader,
                              FoldedChunk<Config>(first_strip < weight.strips()));
    if (!Config::Scales::kPowersOfTwo && weight.group_size == kAtomDepth)
      product.template multiply_small_groups<2>(accumulators, reader);
    else
      product.template multiply_small_groups<1>(accumulators, reader);
  } else if constexpr (kScalarOf<typename Config::Element> == Scalar::kE4m3) {
    multiply_chunks<Config>(accumulators, reader, ScaledChunk<Config>());
    arch::fence_async_proxy();
    reader.release_previous();
  } else if constexpr (Config::kDrainsEachChunk) {
    WarpgroupByteProduct<Config>().multiply_groups(accumulators, reader);
  } else {
    WarpgroupByteProduct<Config>().multiply_whole(accumulators, reader);
  }
}

}  // namespace mixgemm
