#include "arch/tensor_map.h"

#include <cstring>
#include <string>

#include "core/errors.h"
#include "simt/tensor.h"

namespace mixgemm::arch {

TensorMap make_tensor_map(const void* data, int element_bytes,
                          std::initializer_list<TensorAxis> axes, int swizzle) {
  const auto require = [](bool holds, const char* what) {
    if (!holds) throw CudaError(std::string("emulator: a tensor map needs ") + what);
  };
  require(data && reinterpret_cast<uintptr_t>(data) % 16 == 0, "an array aligned to 16 bytes");
  require(element_bytes == 1 || element_bytes == 2 || element_bytes == 4,
          "elements of 1, 2 or 4 bytes");
  require(axes.size() >= 2 && axes.size() <= 4, "two to four axes");
  emulator::Tensor tensor{.data = static_cast<uint8_t*>(const_cast<void*>(data)),
                          .rank = 0,
                          .element_bytes = element_bytes,
                          .swizzle = swizzle,
                          .box = {1, 1, 1, 1},
                          .sizes = {1, 1, 1, 1}};
  for (const auto& [size, stride, box] : axes) {
    const int axis = tensor.rank++;
    require(size >= 1 && size <= int64_t{1} << 32, "sizes from 1 to 2^32");
    require(box >= 1 && box <= 256, "a box of 1 to 256 elements along each axis");
    require(axis == 0 || (stride >= 0 && stride < int64_t{1} << 40 && stride % 16 == 0),
            "strides that are multiples of 16 bytes, below 2^40");
    tensor.sizes[axis] = size, tensor.strides[axis] = stride, tensor.box[axis] = box;
  }
  const int row_bytes = tensor.box[0] * element_bytes;
  require(row_bytes % 16 == 0, "a box whose rows are a multiple of 16 bytes");
  require(swizzle == 0 || ((swizzle == 64 || swizzle == 128) && swizzle == row_bytes),
          "a swizzle of 64 or 128 bytes, as wide as the box's rows");

  TensorMap map{};
  static_assert(sizeof(tensor) <= sizeof(map));
  std::memcpy(&map, &tensor, sizeof(tensor));
  return map;
}

}  // namespace mixgemm::arch
