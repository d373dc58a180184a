// The GEMM kernels that were compiled into the library. cmake/write_kernels.py generates their
// files.
#pragma once

#include <vector>

#include "arch/launch.h"
#include "core/config.h"

namespace mixgemm {

struct PrebuiltKernel {
  const char* name;
  Spec spec;
  bool (*accepts)(const Problem&);
  const arch::Kernel* kernel;
};

inline std::vector<PrebuiltKernel>& prebuilt_kernels() {
  static std::vector<PrebuiltKernel> kernels;
  return kernels;
}

// Each generated file calls this for its kernels as the library loads.
template <class Config, auto Function>
bool register_kernel(const char* name) {
  prebuilt_kernels().push_back({name, Config::kSpec, Config::accepts, &arch::kernel<Function>()});
  return true;
}

}  // namespace mixgemm
