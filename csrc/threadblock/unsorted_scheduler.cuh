// Finds a decode block's work in the ids themselves, which for few tokens is quicker than sorting.
//
// The grid has a block for each choice and channel tile. Among the choices of one expert, every
// Tokens-th takes itself and those up to the next such one. The other blocks have no work.
#pragma once

#include "arch/counting.cuh"
#include "threadblock/grouped_scheduler.cuh"
#include "warp/expert_ids.cuh"
#include "warp/lane.cuh"

namespace mixgemm {

template <int Tokens>
class UnsortedScheduler : public GroupedScheduler {
  static_assert(Tokens <= ChoiceList::kCapacity);

 public:
  // The whole block calls it.
  __device__ static WorkTile only_work(const Schedule& schedule) {
    const auto [choice, channel_tile] =
        schedule.bands.at(blockIdx.x, schedule.grouping.ids.choices);
    auto& list = *reinterpret_cast<ChoiceList*>(arch::shared_memory() + schedule.reduction.bytes());
    if (warp_index() == 0) search(schedule.grouping, choice, list);
    arch::sync_block();
    WorkTile work = whole_depth(schedule, channel_tile, list.expert);
    work.end_token = list.count;
    work.input_rows = list.input_rows, work.output_rows = list.output_rows;
    return work;
  }

 private:
  static constexpr int kBatch = 8;  // loads that a lane has in flight

  __device__ static void search(const Grouping& grouping, int own, ChoiceList& list) {
    const ExpertIds& ids = grouping.ids;
    const int64_t own_id = load_id(ids, own);
    int earlier = 0, count = 0;
#pragma unroll 1
    for (int first = 0; first < ids.choices; first += 32 * kBatch) {
      int64_t loaded[kBatch];
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        if (first + 32 * i >= ids.choices) break;
        loaded[i] = load_id(ids, min(first + 32 * i + lane_index(), ids.choices - 1));
      }
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        if (first + 32 * i >= ids.choices) break;
        const int choice = first + 32 * i + lane_index();
        const bool same = choice < ids.choices && loaded[i] == own_id;
        const bool joins = same && choice >= own;
        const uint32_t joining = arch::ballot(joins);
        const int place = count + arch::count_bits(joining & ((1u << lane_index()) - 1));
        if (joins && place < Tokens) {
          list.input_rows[place] = grouping.choices_per_x.quotient(choice);
          list.output_rows[place] = choice;
        }
        count += arch::count_bits(joining);
        earlier += arch::count_bits(arch::ballot(same && !joins));
      }
    }
    if (lane_index() != 0) return;
    list.expert = ids.checked(own_id);
    list.count = list.expert >= 0 && earlier % Tokens == 0 ? min(count, Tokens) : 0;
  }
};

}  // namespace mixgemm
