// A consuming warp's walk through the stages of one tile.
#pragma once

#include "threadblock/pipeline.cuh"
#include "warp/stage_view.cuh"

namespace mixgemm {

template <class Config>
class PipelineReader {
 public:
  // `columns` are the block's part of K.
  __device__ PipelineReader(Pipeline& pipeline, const Schedule& schedule, const StageLayout& layout,
                            const WarpPosition& warp, Range columns)
      : pipeline_(pipeline),
        stage_(schedule, layout, warp),
        stage_steps_(schedule.slices * (Config::kWarpDepth / kStepDepth)),
        step_(in_uniform_register(columns.first / kStepDepth)),
        end_(in_uniform_register((columns.first + columns.count - warp.slice * Config::kWarpDepth) /
                                 kStepDepth)) {}

  __device__ bool has_stage() const { return step_ < end_; }

  // Waits until the stage is full.
  __device__ const WarpStage<Config>& stage() {
    stage_.move(pipeline_.stage(), step_);
    pipeline_.wait_until_full();
    return stage_;
  }

  __device__ void advance() {
    previous_ = pipeline_.slot();
    pipeline_.advance();
    step_ += stage_steps_;
  }

  __device__ void release_previous() const { pipeline_.release(previous_); }

 private:
  Pipeline& pipeline_;
  WarpStage<Config> stage_;
  int stage_steps_, step_, end_;
  int previous_ = -1;
};

}  // namespace mixgemm
