// A user's kernel around <mixgemm/normalize.cuh>, and its check.
#pragma once

#include <gtest/gtest.h>

#include <mixgemm/normalize.cuh>

#include "arch/launch.h"
#include "arch/simt.cuh"
#include "support/device_array.h"
#include "support/integer_checks.h"

namespace mixgemm::test {

struct BlockRows {
  const int32_t* values;
  int8_t* codes;
  int rows;
};

// Row after row on one scratch array, with no barrier of its own.
template <int Warps>
__global__ void normalize_back_to_back(BlockRows rows) {
  int* scratch = reinterpret_cast<int*>(arch::shared_memory());
  for (int row = 0; row < rows.rows; ++row) {
    const int at = row * blockDim.x + threadIdx.x;
    rows.codes[at] = row % 2
                         ? adaptive_qkv_normalize<Warps>(rows.values[at], threadIdx.x, scratch)
                         : adaptive_layer_normalize<Warps>(rows.values[at], threadIdx.x, scratch);
  }
}

template <int Warps>
void check_block_normalize(int warp_width) {
  const int threads = Warps * warp_width;
  std::vector<std::vector<int32_t>> rows = {{254, 1, -1, 5, -5}, {30, 15}, {}, {INT32_MIN, 1, 5}};
  for (int warp = 0; warp < Warps; ++warp) {  // the largest value visits every warp
    const std::vector<int8_t> noise = random_codes(threads, warp);
    rows.emplace_back(noise.begin(), noise.end())[(warp + 1) * warp_width - 1] = -999 + 400 * warp;
  }
  std::vector<int32_t> values;
  std::vector<int8_t> expected;
  for (auto& row : rows) {
    row.resize(threads);
    values.insert(values.end(), row.begin(), row.end());
    for (const int8_t code : normalized(row)) expected.push_back(code);
  }

  const DeviceArray device_values(values);
  const DeviceArray<int8_t> codes(values.size());
  arch::launch<normalize_back_to_back<Warps>>(
      {.threads = threads, .shared_bytes = Warps * sizeof(int)},
      BlockRows{device_values.data(), codes.data(), static_cast<int>(rows.size())});
  EXPECT_EQ(codes.to_host(), expected) << Warps << " warps of " << warp_width;
}

}  // namespace mixgemm::test
