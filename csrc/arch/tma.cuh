// Hopper's Tensor Memory Accelerator (TMA), which copies a box of an array between global and
// shared memory asynchronously. One thread issues a copy. Coordinates are in elements, innermost
// first.
#pragma once

#include "arch/memory.cuh"
#include "arch/tensor_map.h"

namespace mixgemm::arch {

// The whole warp calls this, and it is true in one lane. Under a test of the lane's index instead,
// ptxas would wrap each TMA instruction in a loop over the active lanes.
__device__ inline bool elect_one() {
  uint32_t elected;
  asm volatile("{.reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p;}" : "=r"(elected));
  return elected;
}

__device__ inline void prefetch_tensor_map(const TensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map));
}

// Elements outside the array load as zeros. The whole box's bytes count on the mbarrier.
__device__ inline void tma_load(void* to, const TensorMap& map, int x, int y, uint64_t* barrier) {
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
      " [%0], [%1, {%2, %3}], [%4];" ::"r"(shared_address(to)),
      "l"(&map), "r"(x), "r"(y), "r"(shared_address(barrier))
      : "memory");
}

__device__ inline void tma_load(void* to, const TensorMap& map, int x, int y, int z,
                                uint64_t* barrier, bool evict_first) {
  asm volatile(
      "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint"
      " [%0], [%1, {%2, %3, %4}], [%5], %6;" ::"r"(shared_address(to)),
      "l"(&map), "r"(x), "r"(y), "r"(z), "r"(shared_address(barrier)),
      "l"(cache_policy(evict_first))
      : "memory");
}

__device__ inline void tma_load(void* to, const TensorMap& map, int x, int y, int z, int w,
                                uint64_t* barrier, bool evict_first) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint"
      " [%0], [%1, {%2, %3, %4, %5}], [%6], %7;" ::"r"(shared_address(to)),
      "l"(&map), "r"(x), "r"(y), "r"(z), "r"(w), "r"(shared_address(barrier)),
      "l"(cache_policy(evict_first))
      : "memory");
}

// Makes this thread's writes to shared memory visible to TMA and wgmma. Every writer calls it
// before the barrier that precedes the TMA store or the wgmma.
__device__ inline void fence_async_proxy() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

// Elements outside the array are not written.
__device__ inline void tma_store(const TensorMap& map, int x, int y, int z, const void* from) {
  asm volatile(
      "cp.async.bulk.tensor.3d.global.shared::cta.bulk_group [%0, {%1, %2, %3}], [%4];"
      " cp.async.bulk.commit_group;" ::"l"(&map),
      "r"(x), "r"(y), "r"(z), "r"(shared_address(from))
      : "memory");
}

__device__ inline void tma_store(const TensorMap& map, int x, int y, int z, int w,
                                 const void* from) {
  asm volatile(
      "cp.async.bulk.tensor.4d.global.shared::cta.bulk_group [%0, {%1, %2, %3, %4}], [%5];"
      " cp.async.bulk.commit_group;" ::"l"(&map),
      "r"(x), "r"(y), "r"(z), "r"(w), "r"(shared_address(from))
      : "memory");
}

// Waits until this thread's TMA stores have read their shared memory, which may then be reused.
__device__ inline void wait_for_tma_store_reads() {
  asm volatile("cp.async.bulk.wait_group.read 0;" ::: "memory");
}

// stmatrix: the reverse of load_matrices, but transposing each 8 x 8 matrix of 16-bit values.
__device__ inline void store_matrices_transposed(void* row, const Word4& v) {
  asm volatile("stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(
                   shared_address(row)),
               "r"(v[0]), "r"(v[1]), "r"(v[2]), "r"(v[3])
               : "memory");
}

}  // namespace mixgemm::arch
