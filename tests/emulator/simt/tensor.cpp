#include "simt/tensor.h"

#include <algorithm>
#include <cstring>

#include "simt/memory.h"
#include "simt/simt.h"
#include "simt/swizzle.h"

namespace mixgemm::emulator {
namespace {

// Calls copy(shared, global, bytes) for each 16-byte unit of the box, as far as it is in the array.
template <class Copy>
void for_each_unit(const TensorBox& box, Copy copy) {
  const Tensor& tensor = box.tensor;
  int64_t first[3], end[3];  // in bytes along the first axis, and in rows along the others
  for (int axis = 0; axis < 3; ++axis) {
    const int64_t corner = box.corner[axis], unit = axis == 0 ? tensor.element_bytes : 1;
    first[axis] = unit * std::max<int64_t>(corner, 0);
    end[axis] = unit * std::min(corner + tensor.box[axis], tensor.sizes[axis]);
    if (first[axis] >= end[axis]) return;
  }
  const auto row_at = [&](int64_t y, int64_t z) {
    return tensor.data + y * tensor.strides[1] + z * tensor.strides[2];
  };
  const uint8_t* lowest = row_at(first[1], first[2]) + first[0];
  const uint8_t* highest = row_at(end[1] - 1, end[2] - 1) + end[0] - 1;
  if (!is_global(lowest, highest - lowest + 1))
    fail("out of bounds: TMA of " + describe_global(is_global(lowest, 1) ? highest : lowest));

  for (int64_t z = first[2]; z < end[2]; ++z) {
    for (int64_t y = first[1]; y < end[1]; ++y) {
      const int64_t row = (z - box.corner[2]) * tensor.box[1] + y - box.corner[1];
      const int64_t start =
          box.address + (row * tensor.box[0] - box.corner[0]) * tensor.element_bytes;
      for (int64_t x = first[0]; x < end[0]; x += kSwizzleUnit) {
        uint8_t* shared = box.shared_memory + swizzled(start + x, tensor.swizzle);
        if (end[0] - x >= kSwizzleUnit)
          copy(shared, row_at(y, z) + x, kSwizzleUnit);  // A constant size makes it one move.
        else
          copy(shared, row_at(y, z) + x, end[0] - x);
      }
    }
  }
}

}  // namespace

void TensorBox::load() const {
  std::memset(shared_memory + address, 0, tensor.box_bytes());
  for_each_unit(
      *this, [](void* shared, void* global, size_t bytes) { std::memcpy(shared, global, bytes); });
}

void TensorBox::store() const {
  for_each_unit(
      *this, [](void* shared, void* global, size_t bytes) { std::memcpy(global, shared, bytes); });
}

}  // namespace mixgemm::emulator
