// The cluster's barrier, and stores to another block's shared memory.
#pragma once

#include "arch/mbarrier.cuh"

namespace mixgemm::arch {

inline constexpr bool kHasClusters = true;

void cluster_arrive();
void cluster_wait();

void expect_stores(uint64_t* barrier, int bytes);

// One mapa and st.async, of 4, 8 or 16 bytes. The GPU has no such wrapper.
void store_async(void* to, uint64_t* barrier, int rank, const void* from, int bytes);

template <int Pairs>
void store_to_block(Float2* to, uint64_t* barrier, int rank, const Vector<Float2, Pairs>& values) {
  constexpr int kAtOnce = Pairs == 1 ? 1 : 2;
  for (int i = 0; i < Pairs; i += kAtOnce)
    store_async(to + i, barrier, rank, &values[i], kAtOnce * sizeof(Float2));
}

inline void store_to_block(uint32_t* to, uint64_t* barrier, int rank, uint32_t value) {
  store_async(to, barrier, rank, &value, sizeof(value));
}

inline void wait_for_stores(uint64_t* barrier) { wait_for_phase(barrier, 0); }

}  // namespace mixgemm::arch
