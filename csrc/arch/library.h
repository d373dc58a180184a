// Loading a kernel that was compiled at run time.
#pragma once

#include "arch/context.h"
#include "arch/launch.h"

namespace mixgemm::arch {

// Loads the kernel `name` from a cubin, for every device. It is never unloaded, because a graph may
// refer to it. This works while a stream is being captured.
inline const Kernel& load_kernel(const std::string& cubin, const char* name) {
  static const auto load = driver_function<decltype(cuLibraryLoadData)>("cuLibraryLoadData");
  static const auto find = driver_function<decltype(cuLibraryGetKernel)>("cuLibraryGetKernel");
  CUlibrary library;
  CUkernel kernel;
  CUresult status = load(&library, cubin.data(), nullptr, nullptr, 0, nullptr, nullptr, 0);
  if (status == CUDA_SUCCESS) status = find(&kernel, library, name);
  if (status == CUDA_ERROR_OUT_OF_MEMORY) throw OutOfMemory("the GPU is out of memory");
  if (status != CUDA_SUCCESS)
    throw CudaError(std::string("cannot load ") + name + ": error " + std::to_string(status));
  return *new Kernel(kernel);
}

}  // namespace mixgemm::arch
