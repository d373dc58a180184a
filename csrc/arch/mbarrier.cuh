// Hopper's barriers in shared memory. A phase ends when all its arrivals and expected bytes are in.
#pragma once

#include "arch/memory.cuh"

namespace mixgemm::arch {

__device__ inline void init_barrier(uint64_t* barrier, int arrivals) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(shared_address(barrier)),
               "r"(arrivals)
               : "memory");
}

// Makes new barriers visible to the copy engine and the rest of the cluster.
__device__ inline void fence_barrier_init() {
  asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
}

// The condition is a predicate, because ptxas serializes wgmmas with a divergent branch between.
__device__ inline void arrive_if(bool condition, uint64_t* barrier) {
  asm volatile(
      "{.reg .pred p; setp.ne.b32 p, %1, 0; @p mbarrier.arrive.shared::cta.b64 _, [%0];}" ::"r"(
          shared_address(barrier)),
      "r"(condition ? 1 : 0)
      : "memory");
}

__device__ inline void arrive_expecting(uint64_t* barrier, int bytes) {
  asm volatile(
      "mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(shared_address(barrier)),
      "r"(bytes)
      : "memory");
}

// Waits for the end of the phase with this parity. A new barrier counts as having ended an odd one.
__device__ inline void wait_for_phase(uint64_t* barrier, int parity) {
  uint32_t ended;
  do {
    asm volatile(
        "{.reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2;"
        " selp.u32 %0, 1, 0, p;}"
        : "=r"(ended)
        : "r"(shared_address(barrier)), "r"(parity)
        : "memory");
  } while (!ended);
}

}  // namespace mixgemm::arch
