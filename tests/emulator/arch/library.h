// Loading a kernel that the host compiler made at run time, as a shared object.
#pragma once

#include <dlfcn.h>
#include <sys/mman.h>
#include <unistd.h>

#include "arch/launch.h"

namespace mixgemm::arch {

inline const Kernel& load_kernel(const std::string& shared_object, const char* name) {
  // The kernel calls the emulator's instructions, which Python loaded privately.
  Dl_info emulator;
  dladdr(reinterpret_cast<void*>(&set_device), &emulator);
  dlopen(emulator.dli_fname, RTLD_LAZY | RTLD_NOLOAD | RTLD_GLOBAL);

  // The file stays open, because the loader would take a reused path for the same library.
  const int file = memfd_create(name, MFD_CLOEXEC);
  const bool written = write(file, shared_object.data(), shared_object.size()) > 0;
  void* library = dlopen(("/proc/self/fd/" + std::to_string(file)).c_str(), RTLD_NOW);
  void* function = written && library ? dlsym(library, name) : nullptr;
  if (!function) throw CudaError(std::string("cannot load ") + name + ": " + dlerror());
  return *new Kernel(reinterpret_cast<void (*)(int)>(function));
}

}  // namespace mixgemm::arch
