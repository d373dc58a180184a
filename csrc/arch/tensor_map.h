// Descriptions of arrays for Hopper's bulk tensor copies.
#pragma once

#include <cuda.h>

#include <initializer_list>

#include "arch/runtime.h"

namespace mixgemm::arch {

using TensorMap = CUtensorMap;

struct TensorAxis {
  int64_t size;    // elements in the array; a copy reads zeros past them, and writes nothing
  int64_t stride;  // bytes, a multiple of 16; unused for the first, contiguous axis
  int box;         // elements in one copy, at most 256
};

// `swizzle` is 0, or the 64 or 128 bytes of a box's row.
inline TensorMap make_tensor_map(const void* data, int element_bytes,
                                 std::initializer_list<TensorAxis> axes, int swizzle = 0) {
  // Through the runtime, so that nothing links against the driver.
  static const auto encode = [] {
    void* address = nullptr;
    check(cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &address, 12000,
                                           cudaEnableDefault));
    return reinterpret_cast<decltype(&cuTensorMapEncodeTiled)>(address);
  }();
  cuuint64_t sizes[4], strides[4];
  cuuint32_t box[4], steps[4] = {1, 1, 1, 1}, rank = 0;
  for (const TensorAxis& axis : axes) {
    sizes[rank] = axis.size, strides[rank] = axis.stride, box[rank] = axis.box;
    ++rank;
  }
  const auto type = element_bytes == 1   ? CU_TENSOR_MAP_DATA_TYPE_UINT8
                    : element_bytes == 2 ? CU_TENSOR_MAP_DATA_TYPE_UINT16
                                         : CU_TENSOR_MAP_DATA_TYPE_UINT32;
  const auto mode = swizzle == 128  ? CU_TENSOR_MAP_SWIZZLE_128B
                    : swizzle == 64 ? CU_TENSOR_MAP_SWIZZLE_64B
                                    : CU_TENSOR_MAP_SWIZZLE_NONE;
  TensorMap map;
  const auto describe = [&] {
    return encode(&map, type, rank, const_cast<void*>(data), sizes, strides + 1, box, steps,
                  CU_TENSOR_MAP_INTERLEAVE_NONE, mode, CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
                  CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  };
  CUresult status = describe();
  if (status == CUDA_ERROR_INVALID_CONTEXT) {  // a new thread has none until the runtime binds one
    set_device(current_device());
    status = describe();
  }
  if (status != CUDA_SUCCESS)
    throw CudaError("cannot describe an array for tensor copies: error " + std::to_string(status));
  return map;
}

}  // namespace mixgemm::arch
