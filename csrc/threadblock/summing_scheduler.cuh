// Gives a block one token and one channel tile, and each of its warps one of the token's choices.
#pragma once

#include "threadblock/grouped_scheduler.cuh"
#include "warp/expert_ids.cuh"

namespace mixgemm {

struct SummingScheduler : GroupedScheduler {
  // It has no tokens if the choice names no expert.
  __device__ static WorkTile work_at(const Schedule& schedule, int choice, int channel_tile) {
    const ExpertIds& ids = schedule.grouping.ids;
    const int expert = ids.checked(load_id(ids, choice));
    WorkTile work = whole_depth(schedule, channel_tile, max(expert, 0));
    work.first_token = choice;
    work.end_token = choice + (expert >= 0);
    return work;
  }
};

}  // namespace mixgemm
