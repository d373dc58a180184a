// Fixes where a value is computed. The compiler would sink it to its first use, which may be on the
// critical path, when there was idle time before.
#pragma once

#include "core/types.h"

namespace mixgemm::arch {

template <class Integer>
__device__ inline Integer keep(Integer value) {
  if constexpr (sizeof(Integer) == 8)
    asm volatile("" : "+l"(value));
  else
    asm volatile("" : "+r"(value));
  return value;
}

}  // namespace mixgemm::arch
