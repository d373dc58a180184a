// Hopper's mbarriers, which live in shared memory. A phase completes when all its threads have
// arrived and all the bytes that they expect have landed. The next phase then begins.
#pragma once

#include "arch/memory.cuh"

namespace mixgemm::arch {

__device__ inline void init_barrier(uint64_t* barrier, int arrivals) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(shared_address(barrier)),
               "r"(arrivals)
               : "memory");
}

// Makes newly initialized mbarriers visible to TMA and to the other blocks of the cluster.
__device__ inline void fence_barrier_init() {
  asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
}

// Predicated, because ptxas serializes wgmmas that have a divergent branch between them.
__device__ inline void arrive_if(bool condition, uint64_t* barrier) {
  asm volatile(
      "{.reg .pred p; setp.ne.b32 p, %1, 0; @p mbarrier.arrive.shared::cta.b64 _, [%0];}" ::"r"(
          shared_address(barrier)),
      "r"(condition ? 1 : 0)
      : "memory");
}

// Arrives, and adds `bytes` to the transaction count that the phase waits for.
__device__ inline void arrive_expecting(uint64_t* barrier, int bytes) {
  asm volatile(
      "mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(shared_address(barrier)),
      "r"(bytes)
      : "memory");
}

// Whether the phase with this parity completes within the hardware's time limit. A new mbarrier
// counts as having completed an odd phase.
__device__ inline bool try_wait_for_phase(uint64_t* barrier, int parity) {
  uint32_t complete;
  asm volatile(
      "{.reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2;"
      " selp.u32 %0, 1, 0, p;}"
      : "=r"(complete)
      : "r"(shared_address(barrier)), "r"(parity)
      : "memory");
  return complete;
}

__device__ inline void wait_for_phase(uint64_t* barrier, int parity) {
  while (!try_wait_for_phase(barrier, parity)) continue;
}

}  // namespace mixgemm::arch
