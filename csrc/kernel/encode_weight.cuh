// The two passes of weight quantization. The host chooses the scales between them.
#pragma once

#include "core/storage.h"
#include "kernel/elements.cuh"

namespace mixgemm {

// One warp per group. A range includes 0, and a NaN makes it infinite.
static __global__ void find_ranges_kernel(const __grid_constant__ WeightEncoding e) {
  const int64_t warp = global_thread() / kElementLanes;
  const int64_t row = warp / e.groups(), group = warp % e.groups();
  if (row >= e.n) return;
  const int lane = threadIdx.x % kElementLanes;
  const int64_t end = min<int64_t>(e.k, (group + 1) * e.group_size);
  float below = 0, above = 0;
  for (int64_t column = group * e.group_size + lane; column < end; column += kElementLanes) {
    const float value = load_element(e.values, row, column);
    below = fmaxf(below, -value);
    above = fmaxf(above, is_finite(value) ? value : INFINITY);
  }
  below = warp_max_float(below);
  above = warp_max_float(above);
  if (lane == 0) {
    e.lows.at<float>(row, group) = -below;
    e.highs.at<float>(row, group) = above;
  }
}

// The nearest code, or on a tie the even one.
__device__ inline uint8_t encode(const WeightEncoding& e, float quotient, float zero) {
  if (e.code_type == CodeType::kE2m1) return round_to_e2m1(quotient);
  if (e.code_type == CodeType::kE4m3) return arch::pack_e4m3_pair(quotient, 0);
  return static_cast<uint8_t>(fminf(fmaxf(zero + rintf(quotient), 0), (1 << e.bits) - 1));
}

// One thread per step, which no group boundary crosses.
static __global__ void encode_kernel(const __grid_constant__ WeightEncoding e) {
  const int steps = ceil_div(e.k, kStepDepth);
  const int64_t row = global_thread() / steps;
  if (row >= e.n) return;
  const int first = global_thread() % steps * kStepDepth, group = first / e.group_size;
  const float scale = load_element(e.scales, row, group);
  const float zero = e.zeros.present() ? load_element(e.zeros, row, group) : 1 << (e.bits - 1);
  for (int column = first; column < min(first + kStepDepth, e.k); ++column) {
    const float value = load_element(e.values, row, column);
    const float quotient = arch::divide(value, scale == 0 ? INFINITY : scale);
    e.codes.at<uint8_t>(row, column) = encode(e, quotient, zero);
  }
}

}  // namespace mixgemm
