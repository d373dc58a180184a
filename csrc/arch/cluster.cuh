// Thread block clusters. Code without them discards its calls with `if constexpr`.
#pragma once

#include "arch/mbarrier.cuh"

namespace mixgemm::arch {

#if __CUDA_ARCH__ >= 900
inline constexpr bool kHasClusters = true;
#else
inline constexpr bool kHasClusters = false;
#endif

// The two halves of a barrier among the cluster's living threads. Arriving publishes only new
// mbarriers: to publish all writes takes a fence as wide as the GPU.
__device__ inline void cluster_arrive() {
  asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory");
}

__device__ inline void cluster_wait() { asm volatile("barrier.cluster.wait;" ::: "memory"); }

// Sets up a barrier that counts the bytes of store_to_block.
__device__ inline void expect_stores(uint64_t* barrier, int bytes) {
  init_barrier(barrier, 1);
  arrive_expecting(barrier, bytes);
  publish_barriers();
}

// Stores at the same place in the shared memory of block `rank`, and tells that block's barrier.
__device__ inline void store_to_block(Float4* to, uint64_t* barrier, int rank,
                                      const Float4& value) {
  asm volatile(
      "{.reg .b32 to, barrier;"
      " mapa.shared::cluster.u32 to, %0, %2; mapa.shared::cluster.u32 barrier, %1, %2;"
      " st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.f32"
      " [to], {%3, %4, %5, %6}, [barrier];}" ::"r"(shared_address(to)),
      "r"(shared_address(barrier)), "r"(rank), "f"(value[0]), "f"(value[1]), "f"(value[2]),
      "f"(value[3])
      : "memory");
}

__device__ inline void wait_for_stores(uint64_t* barrier) { wait_for_phase(barrier, 0); }

}  // namespace mixgemm::arch
