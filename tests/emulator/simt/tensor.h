// An array as TMA sees it, and the copies of one box of it.
#pragma once

#include <cstdint>

namespace mixgemm::emulator {

// Axes beyond the rank have a size and a box of one. The fourth always has a box of one.
struct Tensor {
  uint8_t* data;
  int rank;  // 0 in a tensor map that was never made
  int element_bytes;
  int swizzle;
  int box[4];
  int64_t sizes[4];
  int64_t strides[4];

  int box_bytes() const { return box[0] * box[1] * box[2] * element_bytes; }
};

struct TensorBox {
  Tensor tensor;
  int corner[3];
  uint8_t* shared_memory;  // of the block
  uint32_t address;        // of the box in that

  // What lies outside the array loads as zeros, and is not stored.
  void load() const;
  void store() const;
};

}  // namespace mixgemm::emulator
