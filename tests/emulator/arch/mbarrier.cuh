// mbarriers, which check their counts of arrivals and bytes.
#pragma once

#include "arch/memory.cuh"

namespace mixgemm::arch {

void init_barrier(uint64_t* barrier, int arrivals);
void fence_barrier_init();
void arrive_if(bool condition, uint64_t* barrier);
void arrive_expecting(uint64_t* barrier, int bytes);
void wait_for_phase(uint64_t* barrier, int parity);

// There is no time limit here: a phase that cannot complete is reported as a deadlock.
inline bool try_wait_for_phase(uint64_t* barrier, int parity) {
  wait_for_phase(barrier, parity);
  return true;
}

}  // namespace mixgemm::arch
