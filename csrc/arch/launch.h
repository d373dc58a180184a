// Launching a kernel that takes one struct.
#pragma once

#include <atomic>

#include "arch/runtime.h"

namespace mixgemm::arch {

struct Grid {
  unsigned x = 1, y = 1, z = 1;
};

struct Launch {
  Grid grid;
  int threads;
  int shared_bytes = 0;
  Stream stream = nullptr;
  int cluster = 1;  // blocks along x
  // May start before the previous kernel ends, if the code is Hopper's and so has pdl_wait.
  bool pdl = false;
  // Asks for the smallest shared-memory carve-out. An SM keeps its carve-out while any block is on
  // it, so under PDL a short kernel's would otherwise shrink the L1 of the next one.
  bool prefers_l1 = false;
};

// Holds the library to the features of an older architecture, such as 80; 0 lifts the limit.
inline std::atomic<int> architecture_limit = 0;

// A kernel and what each device has been told about it.
class Kernel {
 public:
  template <class Params>
  explicit Kernel(void (*function)(Params)) : function_(reinterpret_cast<const void*>(function)) {}

  // The runtime takes a loaded kernel's handle in place of a function.
  explicit Kernel(cudaKernel_t handle) : function_(handle) {}

  // Whether the code that this device loaded has Hopper's instructions. Another GPU, even a later
  // one, runs the sm_80 code.
  bool has_hopper_code() const {
    const int limit = architecture_limit.load(std::memory_order_relaxed);
    return loaded_architecture() == 90 && (limit == 0 || limit >= 90);
  }

  template <class Params>
  void launch(const Launch& launch, const Params& params) const {
    cudaLaunchAttribute attributes[3];
    unsigned count = 0;
    if (has_hopper_code() && launch.pdl) {
      attributes[count].id = cudaLaunchAttributeProgrammaticStreamSerialization;
      attributes[count++].val.programmaticStreamSerializationAllowed = 1;
    }
    if (launch.cluster > 1) {
      attributes[count].id = cudaLaunchAttributeClusterDimension;
      attributes[count++].val.clusterDim = {static_cast<unsigned>(launch.cluster), 1, 1};
    }
    if (launch.prefers_l1 && has_carveout_attribute()) {
      attributes[count].id = cudaLaunchAttributePreferredSharedMemoryCarveout;
      attributes[count++].val.sharedMemCarveout = cudaSharedmemCarveoutMaxL1;
    }
    const cudaLaunchConfig_t config{dim3(launch.grid.x, launch.grid.y, launch.grid.z),
                                    dim3(launch.threads),
                                    static_cast<size_t>(launch.shared_bytes),
                                    launch.stream,
                                    attributes,
                                    count};
    void* arguments[] = {const_cast<Params*>(&params)};
    check(cudaLaunchKernelExC(&config, function_, arguments));
  }

 private:
  static constexpr int kMaxDevices = 64;

  static bool has_carveout_attribute() {
    static const bool recent = driver_version() >= 12050;
    return recent;
  }

  // The first use on a device also lets the kernel have all of an SM's shared memory.
  int loaded_architecture() const {
    const int device = current_device();
    if (device >= kMaxDevices) throw CudaError("at most 64 GPUs are supported");
    if (const int known = architectures_[device].load(std::memory_order_acquire)) return known;
    cudaFuncAttributes attributes;
    int shared_bytes;
    check(cudaFuncGetAttributes(&attributes, function_));
    check(cudaDeviceGetAttribute(&shared_bytes, cudaDevAttrMaxSharedMemoryPerBlockOptin, device));
    check(cudaFuncSetAttribute(function_, cudaFuncAttributeMaxDynamicSharedMemorySize,
                               shared_bytes - static_cast<int>(attributes.sharedSizeBytes)));
    architectures_[device].store(attributes.ptxVersion, std::memory_order_release);
    return attributes.ptxVersion;
  }

  const void* function_;
  mutable std::atomic<int> architectures_[kMaxDevices] = {};
};

template <auto Function>
const Kernel& kernel() {
  static const Kernel instance(Function);
  return instance;
}

// As in launch<normalize_rows>({.grid = {rows}, .threads = 256, .stream = stream}, params).
template <auto Function, class Params>
void launch(const Launch& launch, const Params& params) {
  kernel<Function>().launch(launch, params);
}

}  // namespace mixgemm::arch
