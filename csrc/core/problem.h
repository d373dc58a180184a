// What one product reads and writes. Strides count elements, and columns are contiguous.
#pragma once

#include "core/layout.h"

namespace mixgemm {

// How quantized activations are scaled.
enum class Quantization { kNone, kRow, kBlock };

// Rows start on 16-byte boundaries. There are three kinds:
// - float16 or bfloat16 with no quantization;
// - int8 or E4m3, in byte_of_column's order and padded with zeros to the weight's K. A row's scale
//   is in Epilogue::row_scales, a block's in block_scales;
// - float16 or bfloat16 with a quantization, which the kernel then does on the way. Only decode and
//   dp4a tiles can, for a few rows, and they split K only in a cluster.
struct Activations {
  const void* data;
  int64_t stride;
  int k;  // a multiple of 8; the weight's further columns meet zeros
  Scalar type;
  Quantization quantization = Quantization::kNone;
  const float* block_scales = nullptr;  // [chunks][block_scale_stride(m)], 16-byte aligned

  constexpr bool awaits_quantizing() const {
    return quantization != Quantization::kNone && size_of(type) > 1;
  }
};

// An int32 holds 127 * 128 * K up to this K.
inline constexpr int kMaxExactDepth = 1 << 17;

constexpr int block_scale_stride(int m) { return round_up(m, 4); }

// The last is gpt-oss's clamped gate, which only grouped kernels have.
enum class ActivationFunction { kNone, kSilu, kGelu, kGeluTanh, kClampedSwiglu };

// out = gate(activation(row_scale * product + bias)) + residual, in float32 and rounded once.
// Each array is float16, bfloat16 or float32, and need be aligned to its elements only.
struct Epilogue {
  void* out;  // [m][n], or [m][n / 2] if gated
  int64_t out_stride;
  const void* bias = nullptr;      // [n]
  const void* residual = nullptr;  // shaped like out, and may be out
  int64_t residual_stride = 0;
  const float* row_scales = nullptr;  // [m]
  Scalar out_type;
  Scalar bias_type = Scalar::kNone;
  Scalar residual_type = Scalar::kNone;
  ActivationFunction activation = ActivationFunction::kNone;
  bool gated = false;  // the lower half of N is activated, and multiplies the upper half
};

struct Problem {
  int m;  // at least 1, as are the weight's n and k
  Activations x;
  PackedWeight weight;
  Epilogue epilogue;
};

}  // namespace mixgemm
