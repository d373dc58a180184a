// Floating-point values whose type is known only at run time.
#pragma once

#include "arch/arithmetic.cuh"
#include "arch/half.cuh"

namespace mixgemm {

// Any `type` but float16 stands for bfloat16.
__device__ inline Float2 unpack_pair(uint32_t pair, Scalar type) {
  return type == Scalar::kFloat16 ? arch::unpack_pair<Half>(pair)
                                  : arch::unpack_pair<Bfloat16>(pair);
}

__device__ inline uint32_t pack_pair(float first, float second, Scalar type) {
  return type == Scalar::kFloat16 ? arch::pack_pair<Half>(first, second)
                                  : arch::pack_pair<Bfloat16>(first, second);
}

// Below, `type` may be float32 too. A value is loaded apart from its first use, which is where a
// warp stalls.
__device__ inline uint32_t load_bits(const void* array, int64_t index, Scalar type) {
  return type == Scalar::kFloat32 ? static_cast<const uint32_t*>(array)[index]
                                  : static_cast<const uint16_t*>(array)[index];
}

__device__ inline float to_float(uint32_t bits, Scalar type) {
  return type == Scalar::kFloat32 ? arch::as_float(bits) : unpack_pair(bits, type)[0];
}

__device__ inline float load_float(const void* array, int64_t index, Scalar type) {
  return to_float(load_bits(array, index, type), type);
}

__device__ inline void store_float(void* array, int64_t index, Scalar type, float value) {
  if (type == Scalar::kFloat32)
    static_cast<float*>(array)[index] = value;
  else
    static_cast<uint16_t*>(array)[index] = static_cast<uint16_t>(pack_pair(value, 0, type));
}

}  // namespace mixgemm
