// What the kernels that visit each element of an array share.
#pragma once

#include "arch/simt.cuh"
#include "core/matrix.h"
#include "kernel/small_floats.cuh"
#include "warp/convert.cuh"

namespace mixgemm {

inline constexpr int kElementThreads = 256;
inline constexpr int kElementLanes = 32;

__device__ inline int64_t global_thread() { return int64_t{blockIdx.x} * blockDim.x + threadIdx.x; }

__device__ inline bool is_finite(float value) { return fabsf(value) < INFINITY; }

// `type` is a byte or any floating-point type.
__device__ inline float load_element(const void* array, int64_t index, Scalar type) {
  if (size_of(type) == 1) return byte_value(static_cast<const uint8_t*>(array)[index], type);
  if (type == Scalar::kFloat64) return static_cast<float>(static_cast<const double*>(array)[index]);
  return load_float(array, index, type);
}

__device__ inline void store_element(void* array, int64_t index, Scalar type, float value) {
  if (size_of(type) == 1)
    static_cast<uint8_t*>(array)[index] = byte_of(value, type);
  else if (type == Scalar::kFloat64)
    static_cast<double*>(array)[index] = value;
  else
    store_float(array, index, type, value);
}

__device__ inline float load_element(const Matrix& matrix, int64_t row, int64_t column) {
  return load_element(matrix.data, matrix.index(row, column), matrix.type);
}

__device__ inline void store_element(const Matrix& matrix, int64_t row, int64_t column,
                                     float value) {
  store_element(matrix.data, matrix.index(row, column), matrix.type, value);
}

__device__ inline float warp_max_float(float value) {
  for (int mask = kElementLanes / 2; mask > 0; mask /= 2)
    value = fmaxf(value, arch::shuffle_xor(value, mask));
  return value;
}

}  // namespace mixgemm
