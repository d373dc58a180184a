// Programmatic dependent launch. Code for sm_80 is never launched that way, and does nothing here.
#pragma once

namespace mixgemm::arch {

// Lets the next kernel's blocks start, once every block of this one has said so.
__device__ inline void pdl_trigger() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// Waits until the kernels ahead have ended and their writes are visible. Before it, a kernel may
// read only weights and write nothing global, and every block must reach it.
__device__ inline void pdl_wait() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// Spaces out what a thread does before that wait. Code for sm_80 has no reason to, and does not.
template <bool Enabled>
struct Pacer {
  __device__ void wait_until(int) const {}
};

#if __CUDA_ARCH__ >= 900
template <>
struct Pacer<true> {
  const uint32_t start = clock();

  __device__ void wait_until(int cycles) const {
    while (static_cast<int>(static_cast<uint32_t>(clock()) - start) < cycles) continue;
  }
};
#endif

}  // namespace mixgemm::arch
