// Random operands, each as the kernels take it and as plain float64 values.
#pragma once

#include "gemm/matrix.h"
#include "gemm/trial.h"

namespace mixgemm::test {

// Packed here from the layout's description, not by the library's packer.
class TestWeight {
 public:
  TestWeight(const Trial& trial, std::mt19937& random);

  PackedWeight packed;
  std::vector<double> values;  // [n][k]
  std::vector<double> steps;   // [n][k]: the magnitude of each value's scale

 private:
  struct Group {
    double scale, zero, offset;
  };

  void add_channel(int pair, int half, int k, std::mt19937& random);
  Group add_group(int pair, int half, int group, double scale, std::mt19937& random);
  void store_code(int pair, int half, int column, int code);

  TestMatrix codes_, records_, channel_scales_;
};

class TestActivations {
 public:
  TestActivations(const Trial& trial, std::mt19937& random);

  Activations x;
  const float* row_scales = nullptr;
  std::vector<double> values;  // [m][k], with every scale applied

 private:
  void quantize(const Trial& trial, int row, int first, int count);

  TestMatrix data_, block_scales_, row_scales_;
};

}  // namespace mixgemm::test
