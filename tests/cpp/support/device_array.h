// An array in the memory of the GPU, or of the emulator.
#pragma once

#include <memory>
#include <vector>

#include "arch/runtime.h"

namespace mixgemm::test {

template <class T>
class DeviceArray {
 public:
  // Left as allocated, for the emulator's poison and compute-sanitizer's initcheck to watch.
  explicit DeviceArray(size_t size)
      : size_(size), data_(static_cast<T*>(arch::allocate(size * sizeof(T)))) {}

  explicit DeviceArray(const std::vector<T>& values) : DeviceArray(values.size()) {
    copy(data(), values.data());
  }

  T* data() const { return data_.get(); }
  size_t size() const { return size_; }

  std::vector<T> to_host() const {
    std::vector<T> values(size_);
    copy(values.data(), data());
    return values;
  }

 private:
  struct Release {
    void operator()(T* data) const { arch::release(data); }
  };

  void copy(T* to, const T* from) const {
    if (size_) arch::copy(to, from, size_ * sizeof(T), nullptr);
    arch::synchronize(nullptr);
  }

  size_t size_;
  std::unique_ptr<T, Release> data_;
};

}  // namespace mixgemm::test
