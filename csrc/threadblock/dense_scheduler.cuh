// Hands out the work tiles of one dense product.
#pragma once

#include "core/schedule.h"

namespace mixgemm {

class DenseScheduler {
 public:
  static constexpr bool kGrouped = false;

  __device__ static void await_routing(const Schedule&) {}

  __device__ static const PackedWeight& weight_of(const Schedule& schedule, const WorkTile&) {
    return schedule.problem.weight;
  }

  __device__ static WorkTile only_work(const Schedule& schedule) {
    return DenseScheduler(schedule).work();
  }

  // For a grid with one block per work tile, and an axis for each coordinate.
  __device__ static WorkTile work_at(const Schedule& schedule, int token_tile, int channel_tile,
                                     int rank) {
    return {.first_token = token_tile * schedule.block_tokens,
            .end_token = schedule.problem.m,
            .all_tokens = schedule.problem.m,
            .first_strip = channel_tile * schedule.block_strips,
            .rank = rank,
            .chunks = schedule.chunks[rank]};
  }

  // For a grid of one axis. A block takes every gridDim.x-th work tile, in TileOrder.
  __device__ explicit DenseScheduler(const Schedule& schedule) : schedule_(schedule) {}

  __device__ bool has_work() const { return index_ < schedule_.work_tiles; }

  __device__ WorkTile work() const {
    const TileOrder::Position tile = schedule_.order[schedule_.split.quotient(index_)];
    return work_at(schedule_, tile.token_tile, tile.channel_tile,
                   schedule_.split.remainder(index_));
  }

  __device__ void advance() { index_ += gridDim.x; }

 private:
  const Schedule& schedule_;
  int index_ = blockIdx.x;
};

}  // namespace mixgemm
