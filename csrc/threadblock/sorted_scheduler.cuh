// Hands out the work tiles of a grouped product whose rows are sorted by expert.
#pragma once

#include "threadblock/grouped_scheduler.cuh"

namespace mixgemm {

template <class Input>
class SortedScheduler : public GroupedScheduler {
 public:
  // For a grid with a block for every tile that the table has room for.
  __device__ static WorkTile only_work(const Schedule& schedule) {
    const auto [row_tile, channel_tile] =
        schedule.bands.at(blockIdx.x, schedule.grouping.table.capacity);
    return work_of(schedule, load(schedule, row_tile), channel_tile);
  }

  // A block takes every gridDim.x-th work tile. Each is requested one turn ahead.
  __device__ explicit SortedScheduler(const Schedule& schedule)
      : schedule_(schedule),
        row_tiles_(*static_cast<const volatile int*>(schedule.grouping.table.count)),
        tile_(request(index_)),
        next_(request(index_ + gridDim.x)) {}

  __device__ bool has_work() const { return exists(index_); }

  __device__ WorkTile work() const {
    return work_of(schedule_, tile_, schedule_.bands.at(index_, row_tiles_).channel_tile);
  }

  __device__ void advance() {
    index_ += gridDim.x;
    tile_ = next_;
    next_ = request(index_ + gridDim.x);
  }

 private:
  // The load bypasses L1, so that it is also right before the PDL wait.
  __device__ static RowTile load(const Schedule& schedule, int row_tile) {
    return {static_cast<const volatile RowTile*>(schedule.grouping.table.tiles)[row_tile].word};
  }

  __device__ static WorkTile work_of(const Schedule& schedule, RowTile tile, int channel_tile) {
    const Grouping& grouping = schedule.grouping;
    const int skipped = Input::kBlockScales ? tile.first_row() & (grouping.table.alignment - 1) : 0;
    WorkTile work = whole_depth(schedule, channel_tile, tile.expert());
    work.first_token = tile.first_row() - skipped;
    work.end_token = tile.first_row() + tile.rows();
    work.skipped_tokens = skipped;
    work.input_rows = grouping.input_rows;
    return work;
  }

  __device__ bool exists(uint32_t index) const {
    return index < static_cast<uint32_t>(row_tiles_ * schedule_.bands.channel_tiles());
  }

  __device__ RowTile request(uint32_t index) const {
    if (!exists(index)) return {};
    return load(schedule_, schedule_.bands.at(index, row_tiles_).token_tile);
  }

  const Schedule& schedule_;
  uint32_t index_ = blockIdx.x;
  int row_tiles_;
  RowTile tile_, next_;
};

}  // namespace mixgemm
