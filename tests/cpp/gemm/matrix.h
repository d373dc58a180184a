// A matrix on the device whose surroundings are NaN bytes.
#pragma once

#include <algorithm>
#include <optional>

#include "support/device_array.h"
#include "support/floats.h"

namespace mixgemm::test {

class TestMatrix {
 public:
  // If `loose`, the margin and the gaps are odd multiples of `alignment` elements.
  TestMatrix(Scalar type, int rows, int columns, bool loose, int alignment = 1)
      : type_(type),
        columns_(columns),
        stride_(columns + (loose ? 3 * alignment : 0)),
        first_(loose ? kMargin + alignment : 0),
        bytes_((2 * first_ + (rows - 1) * stride_ + columns) * size_of(type), kNanByte) {}

  int64_t stride() const { return stride_; }
  uint8_t* at(int row, int column) {
    return &bytes_[(first_ + row * stride_ + column) * size_of(type_)];
  }

  // Returns the value as stored.
  double set(int row, int column, double value) {
    store(at(row, column), value, type_);
    return size_of(type_) == 1 ? value : get(row, column);
  }
  double get(int row, int column) { return load(at(row, column), type_); }

  template <class T = void>
  T* upload() {
    return reinterpret_cast<T*>(device_.emplace(bytes_).data() + first_ * size_of(type_));
  }
  void download() { bytes_ = device_->to_host(); }

  bool surroundings_are_intact() const {
    const int64_t elements = bytes_.size() / size_of(type_);
    for (int64_t i = 0; i < elements; ++i) {
      if (i >= first_ && i < elements - first_ && (i - first_) % stride_ < columns_) continue;
      const uint8_t* element = &bytes_[i * size_of(type_)];
      if (std::count(element, element + size_of(type_), kNanByte) != size_of(type_)) return false;
    }
    return true;
  }

 private:
  static constexpr int kMargin = 1024;
  static constexpr uint8_t kNanByte = 0xff;

  Scalar type_;
  int64_t columns_, stride_, first_;
  std::vector<uint8_t> bytes_;
  std::optional<DeviceArray<uint8_t>> device_;
};

}  // namespace mixgemm::test
