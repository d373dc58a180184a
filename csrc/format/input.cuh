// The types of activations that a main loop can take.
#pragma once

#include "arch/fp8.cuh"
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

// One-byte codes with a scale per row or per chunk. With `Fused`, x arrives as 16-bit floats and
// each block of the GEMM quantizes it.
template <class Code, Quantization Scaling, bool Fused>
struct QuantizedInput {
  using Element = Code;

  static constexpr bool kQuantized = true;
  static constexpr bool kBlockScales = Scaling == Quantization::kBlock;
  static constexpr bool kFusedQuantizer = Fused;

  static constexpr bool accepts(const Activations& x) {
    return x.quantization == Scaling && (Fused ? size_of(x.type) == 2 : x.type == kScalarOf<Code>);
  }
};

// Accumulators that run through all of K would overflow past kMaxExactDepth, so such rows are
// `Drained` after every chunk, as blocks always are.
template <Quantization Scaling, bool Drained, bool Fused>
struct Int8Input : QuantizedInput<int8_t, Scaling, Fused> {
  using Accumulators = Int4;

  static constexpr bool kDrainsEachChunk = Scaling == Quantization::kBlock || Drained;

  // 32 deep.
  __device__ static void mma(Accumulators& into, const Word4& a, uint32_t b0, uint32_t b1) {
    arch::mma_int8(into, a, b0, b1);
  }
};

// FP8 wgmma keeps fewer bits in its accumulators than float32 has, so they are drained into float32
// after every chunk.
template <Quantization Scaling, bool Fused>
struct E4m3Input : QuantizedInput<E4m3, Scaling, Fused> {
  using Accumulators = Float4;

  static constexpr bool kDrainsEachChunk = true;

  // 32 deep. Hopper multiplies FP8 only in wgmma, so this is two float16 MMAs, which lose nothing.
  __device__ static void mma(Accumulators& into, const Vector<Word4, 2>& a, uint32_t b0,
                             uint32_t b1) {
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const uint32_t by_pairs = arch::permute_bytes(i ? b1 : b0, 0, 0x3120);
      arch::mma<Half>(into, a[i], arch::e4m3_to_half_pair(by_pairs),
                      arch::e4m3_to_half_pair(by_pairs, 1));
    }
  }

  // The same for E4M3 weights. Both operands pair their columns alike, so neither is permuted.
  __device__ static void mma(Accumulators& into, const Word4& a, uint32_t b0, uint32_t b1) {
    const auto pair = [](uint32_t word, int i) { return arch::e4m3_to_half_pair(word, i); };
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const uint32_t lower = a[2 * i], upper = a[2 * i + 1], b = i ? b1 : b0;
      arch::mma<Half>(into, {pair(lower, 0), pair(upper, 0), pair(lower, 1), pair(upper, 1)},
                      pair(b, 0), pair(b, 1));
    }
  }
};

}  // namespace mixgemm
