// Runs a test's own device code that needs Hopper, and skips the test on other GPUs.
#pragma once

#include <gtest/gtest.h>

#include "arch/cluster.cuh"
#include "arch/launch.h"
#include "arch/simt.cuh"
#include "support/device_array.h"

#pragma nv_diag_suppress declared_but_not_referenced  // The pass for sm_80 uses no body.

namespace mixgemm::test {

// A body is a struct of the kernel's arguments, with a call operator. Its sm_80 code is empty.
template <class Body>
__global__ void on_hopper(const __grid_constant__ Body body) {
  if constexpr (arch::kHasClusters) body();
}

template <class Body>
void launch_on_hopper(const arch::Launch& launch, const Body& body) {
  arch::launch<on_hopper<Body>>(launch, body);
}

struct EmptyBody {
  __device__ void operator()() const {}
};

class HopperInstruction : public testing::Test {
  void SetUp() override {
    if (!arch::kernel<on_hopper<EmptyBody>>().has_hopper_code()) GTEST_SKIP() << "needs sm_90a";
  }
};

// A wrong count would hang a GPU, so this traps after about a second. The emulator reports the
// deadlock itself.
__device__ inline void bounded_wait(uint64_t* barrier, int parity) {
#ifdef __CUDA_ARCH__
  const long long deadline = clock64() + (1ll << 31);
  while (!arch::try_wait_for_phase(barrier, parity))
    if (clock64() > deadline) __trap();
#endif
  arch::wait_for_phase(barrier, parity);
}

template <class T>
__device__ T& shared_as() {
  return *reinterpret_cast<T*>(arch::shared_memory());
}

// Where a byte of a box with rows of `span` bytes lies in shared memory. Each row's 16-byte units
// change places by the row's number, or by half of it if two rows share 128 bytes.
inline int swizzled_offset(int row, int byte, int span) {
  const int pattern = span == 128 ? row % 8 : row / 2 % 4;
  return row * span + (byte / 16 ^ pattern) * 16 + byte % 16;
}

}  // namespace mixgemm::test
