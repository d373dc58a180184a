// Loads with cache hints, asynchronous copies and ldmatrix. Every address is 16-byte aligned.
#pragma once

#include "core/types.h"

namespace mixgemm::arch {

__device__ inline uint32_t shared_address(const void* pointer) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

// Global data that is read once, and so should not push other data out of L1.
__device__ inline Word4 load_streaming(const void* from) {
  Word4 v;
  asm volatile("ld.global.L1::no_allocate.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(v[0]), "=r"(v[1]), "=r"(v[2]), "=r"(v[3])
               : "l"(from));
  return v;
}

// What createpolicy.fractional gives for all of the accesses. With `evict_first`, the lines are the
// first to leave L2.
constexpr uint64_t cache_policy(bool evict_first) {
  return evict_first ? 0x12f0000000000000 : 0x1000000000000000;
}

// A hint to bring a multiple of 16 bytes into L2. Only Hopper has an engine for it.
__device__ inline void prefetch_to_l2([[maybe_unused]] const void* from, [[maybe_unused]] int bytes,
                                      [[maybe_unused]] bool evict_first = false) {
#if __CUDA_ARCH__ == 900
  if (evict_first)
    asm volatile("cp.async.bulk.prefetch.L2.global.L2::cache_hint [%0], %1, %2;" ::"l"(from),
                 "r"(bytes), "l"(cache_policy(true)));
  else
    asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(from), "r"(bytes));
#endif
}

// Starts a copy of 16 bytes from global to shared memory; unless `valid`, of zeros, reading
// nothing.
__device__ inline void copy_async(void* to, const void* from, bool valid = true) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(to)), "l"(from),
               "r"(valid ? 16 : 0)
               : "memory");
}

// Closes a group of this thread's copies, even an empty one.
__device__ inline void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

// Waits for all but this thread's latest `Pending` groups.
template <int Pending>
__device__ inline void wait_for_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(Pending) : "memory");
}

// Four matrices of eight 16-byte rows. Lane 8i + r names row r of matrix i; lane 4g + t receives
// word t of row g of each.
__device__ inline Word4 load_matrices(const void* row) {
  Word4 v;
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(v[0]), "=r"(v[1]), "=r"(v[2]), "=r"(v[3])
               : "r"(shared_address(row))
               : "memory");
  return v;
}

}  // namespace mixgemm::arch
