// Copies between arrays with any strides, converting floating-point types.
#pragma once

#include "kernel/elements.cuh"

namespace mixgemm {

template <class T>
__device__ inline void copy_element(const StridedCopy& copy, int64_t to, int64_t from) {
  static_cast<T*>(copy.to.data)[to] = static_cast<const T*>(copy.from.data)[from];
}

// One thread per element.
static __global__ void strided_copy_kernel(const __grid_constant__ StridedCopy copy) {
  int64_t rest = global_thread(), to = 0, from = 0;
  for (int axis = copy.dimensions - 1; axis >= 0; --axis) {
    const int64_t position = rest % copy.shape[axis];
    to += position * copy.to.strides[axis];
    from += position * copy.from.strides[axis];
    rest /= copy.shape[axis];
  }
  if (rest > 0) return;

  if (copy.to.type != copy.from.type)
    store_element(copy.to.data, to, copy.to.type,
                  load_element(copy.from.data, from, copy.from.type));
  else if (size_of(copy.to.type) == 1)
    copy_element<uint8_t>(copy, to, from);
  else if (size_of(copy.to.type) == 2)
    copy_element<uint16_t>(copy, to, from);
  else if (size_of(copy.to.type) == 4)
    copy_element<uint32_t>(copy, to, from);
  else
    copy_element<uint64_t>(copy, to, from);
}

}  // namespace mixgemm
