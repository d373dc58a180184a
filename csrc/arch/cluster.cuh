// Thread block clusters. Code without them discards its calls with `if constexpr`.
#pragma once

#include "arch/memory.cuh"

namespace mixgemm::arch {

#if __CUDA_ARCH__ >= 900
inline constexpr bool kHasClusters = true;
#else
inline constexpr bool kHasClusters = false;
#endif

// Arrives at the cluster's barrier, publishing this thread's writes.
__device__ inline void cluster_arrive() { asm volatile("barrier.cluster.arrive;" ::: "memory"); }

// Arrives without the fence, which would wait for the loads in flight.
__device__ inline void cluster_arrive_relaxed() {
  asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory");
}

__device__ inline void cluster_wait() { asm volatile("barrier.cluster.wait;" ::: "memory"); }

// Stores at the same place in the shared memory of block `rank`.
__device__ inline void store_to_block(Float4* to, int rank, const Float4& value) {
  asm volatile(
      "{.reg .b32 remote; mapa.shared::cluster.u32 remote, %0, %1;"
      " st.shared::cluster.v4.f32 [remote], {%2, %3, %4, %5};}" ::"r"(shared_address(to)),
      "r"(rank), "f"(value[0]), "f"(value[1]), "f"(value[2]), "f"(value[3])
      : "memory");
}

}  // namespace mixgemm::arch
