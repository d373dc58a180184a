// Asks for a block's weights to be brought into L2, which holds far more than the block can. That
// keeps DRAM busy while the kernel ahead finishes. One warp calls these, a lane for each strip.
#pragma once

#include "arch/memory.cuh"
#include "core/schedule.h"
#include "warp/lane.cuh"

namespace mixgemm {

template <class Config>
__device__ inline void prefetch_codes(const Schedule& schedule, int first_strip, Range chunks) {
  constexpr int kChunkBytes = chunk_bytes(Config::kBits);
  const int strip = first_strip + lane_index();
  if (chunks.count <= 0 || lane_index() >= schedule.block_strips || strip >= schedule.strips) return;
  arch::prefetch_to_l2(schedule.problem.weight.codes + strip * schedule.strip_code_bytes +
                           int64_t{chunks.first} * kChunkBytes,
                       chunks.count * kChunkBytes);
}

// The first `lookahead` of the chunks, with their records.
template <class Config>
__device__ inline void prefetch_weights(const Schedule& schedule, int first_strip, Range chunks,
                                        int lookahead) {
  const int strip = first_strip + lane_index(), count = lesser(chunks.count, lookahead);
  if (count <= 0 || lane_index() >= schedule.block_strips || strip >= schedule.strips) return;
  if (Config::kGrouped && schedule.record_bytes > 0) {
    const int first = schedule.group_of_step(chunks.first * kChunkSteps);
    const int last = schedule.group_of_step((chunks.first + count) * kChunkSteps - 1);
    arch::prefetch_to_l2(schedule.problem.weight.records + strip * schedule.strip_record_bytes +
                             first * schedule.record_bytes,
                         (last - first + 1) * schedule.record_bytes);
  }
  prefetch_codes<Config>(schedule, first_strip, {chunks.first, count});
}

// One thread calls it.
__device__ inline void prefetch_output_scales(const Schedule& schedule, int first_strip) {
  if (!schedule.output_scales) return;
  const int strips = lesser(schedule.block_strips, schedule.strips - first_strip);
  arch::prefetch_to_l2(schedule.output_scales + first_strip * kStripChannels,
                       strips * kStripChannels * sizeof(float));
}

}  // namespace mixgemm
