// Stands in for arch/tensor_map.h, which needs the driver's header. To a kernel a map is opaque.
#pragma once

#include <cstdint>

namespace mixgemm::arch {

struct alignas(128) TensorMap {
  uint64_t opaque[16];
};

}  // namespace mixgemm::arch
