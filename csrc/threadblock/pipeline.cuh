// A circular buffer of stages between two producer threads and the consumer warps. Each stage has a
// barrier that says it is full, and one that says it is free again.
#pragma once

#include "arch/mbarrier.cuh"
#include "arch/tma.cuh"
#include "threadblock/wgmma_params.h"
#include "warp/lane.cuh"

namespace mixgemm {

// Each thread walks the pipeline with a copy of its own.
class Pipeline {
 public:
  __device__ Pipeline(const PipelineLayout& layout, uint8_t* memory)
      : layout_(layout), memory_(memory) {}

  // Every consumer warp calls it, because a warp takes about 50 cycles for each barrier.
  __device__ void init_barriers(int warp, int consumer_warps) const {
    if (arch::elect_one()) {
#pragma unroll 1
      for (int i = warp; i < 2 * layout_.stages; i += consumer_warps)
        arch::init_barrier(full(0) + i, i % 2 ? consumer_warps : 2);  // free, or full
      arch::fence_barrier_init();
    }
    arch::sync_warp();
  }

  __device__ int slot() const { return slot_; }
  __device__ uint8_t* stage() const { return memory_ + slot_ * layout_.stage_bytes; }
  __device__ uint64_t* full_barrier() const { return full(slot_); }

  __device__ void wait_until_full() const { arch::wait_for_phase(full(slot_), phase_); }
  __device__ void wait_until_free() const { arch::wait_for_phase(free(slot_), phase_ ^ 1); }

  __device__ void advance() {
    if (++slot_ == layout_.stages) slot_ = 0, phase_ ^= 1;
  }

  // A whole warp calls it. A negative slot is none.
  __device__ void release(int slot) const {
    arch::arrive_if(slot >= 0 && lane_index() == 0, free(slot));
  }

 private:
  __device__ uint64_t* full(int slot) const {
    return reinterpret_cast<uint64_t*>(memory_ + layout_.barriers_at) + 2 * slot;
  }
  __device__ uint64_t* free(int slot) const { return full(slot) + 1; }

  const PipelineLayout& layout_;
  uint8_t* memory_;
  int slot_ = 0, phase_ = 0;
};

}  // namespace mixgemm
