// One grouped product with whatever its activations need first, as `grouped_linear` and `moe` run
// it.
#pragma once

#include "device/linear.h"

namespace mixgemm {

// Deals out the parts of a call's scratch. With a base of zero it only measures them.
class Scratch {
 public:
  explicit Scratch(uintptr_t base) : base_(base) {}

  template <class T>
  T* take(size_t count) {
    const uintptr_t address = base_ + bytes_;
    bytes_ += round_up(count * sizeof(T), kAlignment);
    return reinterpret_cast<T*>(address);
  }

  // Its rows are padded to a multiple of 16 bytes, and of eight elements.
  Matrix take_matrix(int rows, int columns, Scalar type) {
    const int stride = round_up(columns, size_of(type) == 1 ? 16 : 8);
    return {take<uint8_t>(size_t{1} * rows * stride * size_of(type)), stride, 1, type};
  }

  size_t bytes() const { return bytes_; }

 private:
  static constexpr int kAlignment = 128;

  uintptr_t base_;
  size_t bytes_ = 0;
};

// A stack of experts, and the kernel that multiplies by it.
struct Experts {
  WeightStorage storage;  // of each
  int count;
  int k;           // before packing
  int64_t stride;  // in bytes
  const uint8_t* data;
  Matrix bias;  // [count][n], with contiguous rows
  Gemm gemm;
  bool widens;  // as in InputCoding
};

struct ExpertInput {
  Matrix x;  // as in LinearForm
  int m;
  InputCoding coding;
  const float* scales = nullptr;  // if x is codes
};

// The table for a sorted product of m rows, which it `gathers` or else finds in order.
TileTable take_table(Scratch& scratch, const Experts& experts, int m, InputCoding coding,
                     bool gathers = false);

// It lives for one call.
class ExpertProduct {
 public:
  // Experts with a column order of their own need `row_experts`, as the routing kernels write it.
  ExpertProduct(const Experts& experts, const ExpertInput& input, Epilogue epilogue,
                Grouping grouping, const int32_t* row_experts, Scratch& scratch);

  void launch(arch::Stream stream) const;

 private:
  const Experts& experts_;
  ExpertInput input_;
  const int32_t* row_experts_;
  Matrix x_;  // in the experts' column order
  Linear linear_;
  uint8_t* scratch_;
};

}  // namespace mixgemm
