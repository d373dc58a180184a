// Adaptive normalization, for use in your own kernels: int32 to int8 by the largest magnitude in a
// thread block. The arithmetic is egg.c's, in float32:
//
//   scale = 127 / (float(largest magnitude) + 1e-9)
//   code  = float(value) * scale, rounded with ties away from zero
//
// C++17 with no includes, so that NVRTC takes it. Every rounding is spelled out, so neither
// fast-math nor fused multiply-adds can change a bit.
#pragma once

namespace mixgemm {
namespace detail {

// Unsigned, because the magnitude of INT_MIN does not fit an int.
__device__ __forceinline__ unsigned magnitude(int value) {
  const unsigned bits = static_cast<unsigned>(value);
  return value < 0 ? 0u - bits : bits;
}

__device__ __forceinline__ float normalizing_factor(float largest) {
  return __fdiv_rn(127.0f, __fadd_rn(largest, 1e-9f));
}

// The product is within two roundings of [-127, 127], so the code needs no clamp.
__device__ __forceinline__ int normalized_code(float value, float factor) {
  // Adding 0.5 itself would carry the float just below 0.5 up to 1.
  constexpr float kJustUnderHalf = 0.49999997f;
  const float product = __fmul_rn(value, factor);
  return static_cast<int>(__fadd_rn(product, copysignf(kJustUnderHalf, product)));
}

template <int kWarps>
__device__ __forceinline__ unsigned block_max(unsigned value, int thread, int* scratch) {
  for (int distance = warpSize / 2; distance > 0; distance /= 2) {
    value = max(value, __shfl_xor_sync(~0u, value, distance));
  }
  if (thread % warpSize == 0) scratch[thread / warpSize] = static_cast<int>(value);
  __syncthreads();
  for (int warp = 0; warp < kWarps; ++warp) {
    value = max(value, static_cast<unsigned>(scratch[warp]));
  }
  __syncthreads();  // A fast warp's next call must not overwrite what a slow one has yet to read.
  return value;
}

}  // namespace detail

// Normalizes one value per thread across a block of exactly kWarps full warps, all of whose threads
// must call it. `thread` is the caller's index in the block. `scratch` is kWarps ints of shared
// memory, free again on return, so calls may follow each other on one array.
template <int kWarps>
__device__ __forceinline__ signed char adaptive_layer_normalize(int value, int thread,
                                                                int* scratch) {
  static_assert(kWarps >= 1, "kWarps is the number of warps in the block");
  const unsigned largest = detail::block_max<kWarps>(detail::magnitude(value), thread, scratch);
  const float factor = detail::normalizing_factor(static_cast<float>(largest));
  return static_cast<signed char>(detail::normalized_code(static_cast<float>(value), factor));
}

// The same, by its name in attention: call it once each for Q, K and V.
template <int kWarps>
__device__ __forceinline__ signed char adaptive_qkv_normalize(int value, int thread, int* scratch) {
  return adaptive_layer_normalize<kWarps>(value, thread, scratch);
}

}  // namespace mixgemm
