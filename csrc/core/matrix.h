// Views of the user's arrays, with any strides. Strides count elements.
#pragma once

#include "core/types.h"

namespace mixgemm {

// An absent matrix has type kNone.
struct Matrix {
  void* data = nullptr;
  int64_t row_stride = 0;
  int64_t column_stride = 0;
  Scalar type = Scalar::kNone;

  constexpr bool present() const { return type != Scalar::kNone; }
  constexpr int64_t index(int64_t row, int64_t column) const {
    return row * row_stride + column * column_stride;
  }
  template <class T>
  constexpr T& at(int64_t row, int64_t column) const {
    return static_cast<T*>(data)[index(row, column)];
  }
};

// A copy between two arrays of one shape. Only floating-point types may differ.
struct StridedCopy {
  static constexpr int kMaxDimensions = 8;

  struct Array {
    void* data;
    Scalar type;
    int64_t strides[kMaxDimensions];
  };

  Array to, from;
  int dimensions;
  int64_t shape[kMaxDimensions];

  constexpr int64_t elements() const {
    int64_t count = 1;
    for (int axis = 0; axis < dimensions; ++axis) count *= shape[axis];
    return count;
  }
};

}  // namespace mixgemm
