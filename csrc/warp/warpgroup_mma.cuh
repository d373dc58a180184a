// A warpgroup's product over its part of the pipeline's stages.
#pragma once

#include "warp/warpgroup_bytes.cuh"
#include "warp/warpgroup_floats.cuh"

namespace mixgemm {

// Adds up the stages of a PipelineReader, in the loop that the scales call for.
template <class Config, class Reader>
__device__ inline void multiply_stages(WarpgroupAccumulators<Config>& accumulators, Reader& reader,
                                       const PackedWeight& weight, int first_strip) {
  if constexpr (!Config::Input::kQuantized) {
    arch::pin(accumulators);
    multiply_floats<Config>(accumulators, reader, weight, first_strip);
  } else if constexpr (Config::kFineGroups) {
    WarpgroupByteProduct<Config> product;
    if (weight.group_size == kAtomDepth)
      product.template multiply_small_groups<2>(accumulators, reader);
    else
      product.template multiply_small_groups<1>(accumulators, reader);
  } else if constexpr (Config::kDrainsEachChunk) {
    WarpgroupByteProduct<Config>().multiply_groups(accumulators, reader);
  } else {
    WarpgroupByteProduct<Config>().multiply_whole(accumulators, reader);
  }
}

}  // namespace mixgemm
