// Prefetches a block's weights into L2, which holds far more than the block can. That
// keeps DRAM busy while the previous kernel finishes.
#pragma once

#include "arch/memory.cuh"
#include "core/schedule.h"
#include "warp/lane.cuh"

namespace mixgemm {

// Codes and records. One thread calls it.
template <class Config>
__device__ inline void prefetch_strip(const Schedule& schedule, int strip, Range chunks,
                                      bool evict_first = false) {
  const int count = chunks.count;
  if (count <= 0 || strip >= schedule.strips) return;
  if constexpr (Config::kGroupScales) {
    const int first = schedule.group_of_step(chunks.first * kChunkSteps);
    const int last = schedule.group_of_step((chunks.first + count) * kChunkSteps - 1);
    arch::prefetch_to_l2(
        schedule.records + strip * schedule.strip_record_bytes + first * schedule.record_bytes,
        (last - first + 1) * schedule.record_bytes, evict_first);
  }
  constexpr int kChunkBytes = chunk_bytes(Config::kBits);
  arch::prefetch_to_l2(
      schedule.codes + strip * schedule.strip_code_bytes + int64_t{chunks.first} * kChunkBytes,
      count * kChunkBytes, evict_first);
}

// One warp calls it, a lane for each strip.
template <class Config>
__device__ inline void prefetch_weights(const Schedule& schedule, const WorkTile& work,
                                        Range chunks) {
  if (lane_index() < schedule.block_strips)
    prefetch_strip<Config>(schedule, work.first_strip + lane_index(), chunks);
}

// One thread calls it.
__device__ inline void prefetch_channel_scales(const Schedule& schedule, const WorkTile& work) {
  const int strips = min(schedule.block_strips, schedule.strips - work.first_strip);
  const PackedWeight weight = schedule.problem.weight.moved_by(schedule.expert_offset(work.expert));
  arch::prefetch_to_l2(weight.channel_scales + work.first_strip * kStripChannels,
                       strips * kStripChannels * sizeof(float));
}

}  // namespace mixgemm
