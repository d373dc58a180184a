// The calling thread's CUDA context. The runtime cannot return to a device without creating a
// context there, which takes hundreds of megabytes, so this goes to the driver.
#pragma once

#include <cuda.h>
#include <dlfcn.h>

#include "core/errors.h"

namespace mixgemm::arch {

using Context = CUcontext;

template <class Function>
Function* driver_function(const char* name) {
  void* driver = dlopen("libcuda.so.1", RTLD_LAZY);
  void* function = driver ? dlsym(driver, name) : nullptr;
  if (!function) throw CudaError("no NVIDIA driver is installed");
  return reinterpret_cast<Function*>(function);
}

// Null if the thread has not used a GPU yet.
inline Context current_context() {
  static const auto get = driver_function<decltype(cuCtxGetCurrent)>("cuCtxGetCurrent");
  Context context;
  return get(&context) == CUDA_SUCCESS ? context : nullptr;
}

// This fails only for a lost context, which the next call reports.
inline void restore_context(Context context) {
  static const auto set = driver_function<decltype(cuCtxSetCurrent)>("cuCtxSetCurrent");
  set(context);
}

}  // namespace mixgemm::arch
