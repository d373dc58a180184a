// What the schedulers of grouped products share.
#pragma once

#include "arch/pdl.cuh"
#include "core/schedule.h"

namespace mixgemm {

struct GroupedScheduler {
  static constexpr bool kGrouped = true;

  // Every thread calls it before the kernel triggers PDL, and before it asks for work.
  __device__ static void await_routing(const Schedule& schedule) {
    if (!schedule.grouping.routing_is_ready) arch::pdl_wait();
  }

  __device__ static PackedWeight weight_of(const Schedule& schedule, const WorkTile& work) {
    return schedule.problem.weight.moved_by(work.expert * schedule.grouping.expert_bytes);
  }

  // A work tile without tokens. The experts give enough blocks, so K is never split among them.
  __device__ static WorkTile whole_depth(const Schedule& schedule, int channel_tile, int expert) {
    return {.first_token = 0,
            .end_token = 0,
            .all_tokens = schedule.problem.m,
            .first_strip = channel_tile * schedule.block_strips,
            .rank = 0,
            .chunks = {0, schedule.chunks[0].count},
            .expert = expert};
  }
};

}  // namespace mixgemm
