// Programmatic dependent launch (PDL), which lets a kernel start before the previous one in its
// stream has finished. Code for sm_80 is never launched with it, so there these do nothing.
#pragma once

#include "core/types.h"

namespace mixgemm::arch {

// The next kernel may start once every block of this one has called this or exited.
__device__ inline void pdl_trigger() {
#if __CUDA_ARCH__ == 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// Waits until the previous kernels have finished and their writes are visible. Every block must
// call it. Before that, the only global memory that it may read is weights, and it may write none.
__device__ inline void pdl_wait() {
#if __CUDA_ARCH__ == 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// Spreads a thread's prefetches over the time before pdl_wait, so that they leave DRAM bandwidth
// for the previous kernel. `cycles` count from the pacer's construction. Without PDL it never
// waits.
template <bool Enabled>
struct Pacer {
  __device__ void wait_until(int) const {}
};

#if __CUDA_ARCH__ == 900
template <>
struct Pacer<true> {
  const uint32_t start = clock();

  __device__ void wait_until(int cycles) const {
    while (static_cast<int>(static_cast<uint32_t>(clock()) - start) < cycles) continue;
  }
};
#endif

}  // namespace mixgemm::arch
