// The types of activations that a main loop can take.
#pragma once

#include "arch/mma.cuh"
#include "core/problem.h"

namespace mixgemm {

// Half or Bfloat16. The weights are unpacked to the same type.
template <class T>
struct FloatInput {
  using Element = T;
  using Accumulators = Float4;

  static constexpr bool kQuantized = false;
  static constexpr bool kBlockScales = false;
  static constexpr bool kDrainsEachChunk = false;
  static constexpr bool kFusedQuantizer = false;

  static constexpr bool accepts(const Activations& x) {
    return x.type == kScalarOf<T> && x.quantization == Quantization::kNone;
  }

  // 16 deep.
  __device__ static void mma(Accumulators& into, const Word4& a, uint32_t b0, uint32_t b1) {
    arch::mma<T>(into, a, b0, b1);
  }
};

// int8 codes with a scale per row or per chunk. Accumulators that run through all of K would
// overflow past kMaxExactDepth, so such rows are `Drained` after every chunk, as blocks always are.
// With `Fused`, x arrives as 16-bit floats and each block of the GEMM quantizes it.
template <Quantization Scaling, bool Drained, bool Fused>
struct Int8Input {
  using Element = int8_t;
  using Accumulators = Int4;

  static constexpr bool kQuantized = true;
  static constexpr bool kBlockScales = Scaling == Quantization::kBlock;
  static constexpr bool kDrainsEachChunk = kBlockScales || Drained;
  static constexpr bool kFusedQuantizer = Fused;

  static constexpr bool accepts(const Activations& x) {
    return x.quantization == Scaling && size_of(x.type) == (Fused ? 2 : 1);
  }

  // 32 deep.
  __device__ static void mma(Accumulators& into, const Word4& a, uint32_t b0, uint32_t b1) {
    arch::mma_int8(into, a, b0, b1);
  }
};

}  // namespace mixgemm
