// A consuming warp's walk through the stages of one tile.
#pragma once

#include "threadblock/ring.cuh"
#include "warp/stage_view.cuh"

namespace mixgemm {

template <class Config>
class RingReader {
 public:
  // `columns` are the block's part of K.
  __device__ RingReader(Ring& ring, const Schedule& schedule, const StageLayout& layout,
                        const WarpPosition& warp, Range columns)
      : ring_(ring),
        stage_(schedule, layout, warp),
        stage_steps_(schedule.slices * (Config::kWarpDepth / kStepDepth)),
        step_(kept_for_warp(columns.first / kStepDepth)),
        end_(kept_for_warp((columns.first + columns.count - warp.slice * Config::kWarpDepth) /
                           kStepDepth)) {}

  __device__ bool has_stage() const { return step_ < end_; }

  // Waits until the stage is full.
  __device__ const WarpStage<Config>& stage() {
    stage_.move(ring_.stage(), step_);
    ring_.wait_until_full();
    return stage_;
  }

  __device__ void advance() {
    previous_ = ring_.slot();
    ring_.advance();
    step_ += stage_steps_;
  }

  // Each stage is released once, by either of these.
  __device__ void release() const { ring_.release(ring_.slot()); }
  __device__ void release_previous() const { ring_.release(previous_); }

 private:
  Ring& ring_;
  WarpStage<Config> stage_;
  int stage_steps_, step_, end_;
  int previous_ = -1;
};

}  // namespace mixgemm
