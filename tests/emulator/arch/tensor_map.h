// Tensor maps, held to the rules of cuTensorMapEncodeTiled.
#pragma once

#include <initializer_list>

#include "core/types.h"

namespace mixgemm::arch {

// It holds an emulator::Tensor.
struct alignas(64) TensorMap {
  uint64_t opaque[16];
};

struct TensorAxis {
  int64_t size;
  int64_t stride;
  int box;
};

TensorMap make_tensor_map(const void* data, int element_bytes,
                          std::initializer_list<TensorAxis> axes, int swizzle = 0);

}  // namespace mixgemm::arch
