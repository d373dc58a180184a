// Launching a kernel on the emulator.
#pragma once

#include <atomic>

#include "arch/runtime.h"
#include "simt/simt.h"

namespace mixgemm::arch {

struct Grid {
  unsigned x = 1, y = 1, z = 1;
};

struct Launch {
  Grid grid;
  int threads;
  int shared_bytes = 0;
  Stream stream = nullptr;
  int cluster = 1;
  bool pdl = false;
  bool prefers_l1 = false;
};

inline std::atomic<int> architecture_limit = 0;

class Kernel {
 public:
  template <class Params>
  explicit Kernel(void (*function)(Params)) : function_(reinterpret_cast<void (*)()>(function)) {}

  bool has_hopper_code() const {
    const int limit = architecture_limit;
    return limit == 0 || limit >= 90;
  }

  template <class Params>
  void launch(const Launch& launch, const Params& params) const {
    const auto call = [&] { reinterpret_cast<void (*)(Params)>(function_)(params); };
    emulator::run_grid(
        {.grid = {launch.grid.x, launch.grid.y, launch.grid.z},
         .threads = launch.threads,
         .shared_bytes = launch.shared_bytes,
         .cluster = launch.cluster,
         .hopper = has_hopper_code()},
        [](const void* context) { (*static_cast<decltype(&call)>(context))(); }, &call);
  }

 private:
  void (*function_)();
};

template <auto Function>
const Kernel& kernel() {
  static const Kernel instance(Function);
  return instance;
}

template <auto Function, class Params>
void launch(const Launch& launch, const Params& params) {
  kernel<Function>().launch(launch, params);
}

}  // namespace mixgemm::arch
