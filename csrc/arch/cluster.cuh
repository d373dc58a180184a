// Thread block clusters and their distributed shared memory. sm_80 has neither, so kernels that
// also run there guard these calls with `if constexpr (kHasClusters)`.
#pragma once

#include "arch/mbarrier.cuh"

namespace mixgemm::arch {

#if __CUDA_ARCH__ == 900
inline constexpr bool kHasClusters = true;
#else
inline constexpr bool kHasClusters = false;
#endif

// The two halves of a barrier among the cluster's threads that have not exited. The arrival is
// relaxed, so it orders only fence_barrier_init: release semantics would cost a GPU-wide fence.
__device__ inline void cluster_arrive() {
  asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory");
}

__device__ inline void cluster_wait() { asm volatile("barrier.cluster.wait;" ::: "memory"); }

// Initializes an mbarrier whose first phase completes once store_to_block has delivered `bytes`.
__device__ inline void expect_stores(uint64_t* barrier, int bytes) {
  init_barrier(barrier, 1);
  arrive_expecting(barrier, bytes);
  fence_barrier_init();
}

// Maps a pointer into this block's shared memory to the same offset in block `rank`.
__device__ inline uint32_t in_block(const void* pointer, int rank) {
  uint32_t address;
  asm("mapa.shared::cluster.u32 %0, %1, %2;"
      : "=r"(address)
      : "r"(shared_address(pointer)), "r"(rank));
  return address;
}

// Stores asynchronously to block `rank`, and counts the bytes on that block's mbarrier. `to` and
// `barrier` point into the caller's own shared memory, at the same offsets.
template <int Pairs>
__device__ inline void store_to_block(Float2* to, uint64_t* barrier, int rank,
                                      const Vector<Float2, Pairs>& values) {
  const uint32_t address = in_block(to, rank), counter = in_block(barrier, rank);
  if constexpr (Pairs == 1) {
    asm volatile(
        "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v2.f32 [%0], {%2, %3}, [%1];" ::
            "r"(address),
        "r"(counter), "f"(values[0][0]), "f"(values[0][1])
        : "memory");
  } else {
#pragma unroll
    for (int i = 0; i < Pairs; i += 2)
      asm volatile(
          "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.f32"
          " [%0], {%2, %3, %4, %5}, [%1];" ::"r"(address + 8 * i),
          "r"(counter), "f"(values[i][0]), "f"(values[i][1]), "f"(values[i + 1][0]),
          "f"(values[i + 1][1])
          : "memory");
  }
}

__device__ inline void store_to_block(uint32_t* to, uint64_t* barrier, int rank, uint32_t value) {
  asm volatile(
      "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.u32 [%0], %2, [%1];" ::"r"(
          in_block(to, rank)),
      "r"(in_block(barrier, rank)), "r"(value)
      : "memory");
}

__device__ inline void wait_for_stores(uint64_t* barrier) { wait_for_phase(barrier, 0); }

}  // namespace mixgemm::arch
