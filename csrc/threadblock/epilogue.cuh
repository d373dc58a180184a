// From finished sums to the output: scales, bias, activation, gate and residual.
#pragma once

#include <cmath>

#include "core/schedule.h"
#include "warp/convert.cuh"

namespace mixgemm {

__device__ inline float activate(float x, Activation activation) {
  if (activation == Activation::kGelu) return 0.5f * x * (1 + erff(0.70710678f * x));
  // (1 + tanh(u)) / 2 is the sigmoid of 2u.
  const float argument =
      activation == Activation::kSilu ? x : x * (1.59576912f + 0.07135481f * x * x);
  return x * arch::fast_reciprocal(1 + arch::fast_exp(-argument));
}

// The scales and biases of one pair of channels. Each is loaded long before its first use.
struct PairTerms {
  Float2 scales = {1, 1};
  uint32_t bias_bits[2] = {};

  __device__ void load_scales(const Schedule& schedule, int pair) {
    if (schedule.output_scales && pair < schedule.pairs)
      scales = reinterpret_cast<const Float2*>(schedule.output_scales)[pair];
  }

  // Only after wait_for_prerequisites: the kernel ahead may have written it.
  __device__ void load_bias(const Schedule& schedule, int pair) {
    const Problem& problem = schedule.problem;
    const Epilogue& epilogue = problem.epilogue;
    if (!epilogue.bias) return;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int channel = lesser(pair + half * schedule.pairs, problem.weight.n - 1);
      bias_bits[half] = load_bits(epilogue.bias, channel, epilogue.bias_type);
    }
  }

  __device__ float apply(float sum, int half, float row_scale, Scalar bias_type) const {
    return arch::multiply_add(sum, arch::multiply(scales[half], row_scale),
                              to_float(bias_bits[half], bias_type));
  }
};

// Writes `Width` neighbouring pairs of channels. It takes cells: the accumulators of an MMA, which
// are {lower channel, upper channel} x {even token, odd token}.
template <int Width>
class OutputWriter {
  static_assert(Width == 1 || Width == 2);

 public:
  __device__ OutputWriter(const Schedule& schedule, int first_pair)
      : schedule_(schedule), problem_(schedule.problem), first_pair_(first_pair) {
#pragma unroll
    for (int i = 0; i < Width; ++i) terms_[i].load_scales(schedule, first_pair + i);
  }

  __device__ int first_pair() const { return first_pair_; }

  __device__ void load_bias() {
#pragma unroll
    for (int i = 0; i < Width; ++i) terms_[i].load_bias(schedule_, first_pair_ + i);
  }

  __device__ void write(int even_token, const Float4 (&cells)[Width],
                        const float* row_scales) const {
    const bool both = even_token + 1 < problem_.m;
    const Float2 row_scale{row_scales ? row_scales[even_token] : 1,
                           row_scales && both ? row_scales[even_token + 1] : 1};
    Values even, odd;
#pragma unroll
    for (int i = 0; i < Width; ++i)
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const Scalar bias_type = problem_.epilogue.bias_type;
        even[half][i] = terms_[i].apply(cells[i][2 * half], half, row_scale[0], bias_type);
        odd[half][i] = terms_[i].apply(cells[i][2 * half + 1], half, row_scale[1], bias_type);
      }
    if (is_plain()) [[likely]] {
      write_plain(even_token, even);
      if (both) write_plain(even_token + 1, odd);
      return;
    }
#pragma unroll 1
    for (int token = even_token; token <= even_token + both; ++token, even = odd)
      write_fused(token, even);
  }

 private:
  using Values = Vector<Vector<float, Width>, 2>;  // [lower, upper][pair]

  // Whole words, or single values, with nothing more to compute.
  __device__ bool is_plain() const {
    const Epilogue& epilogue = problem_.epilogue;
    const uintptr_t offsets =
        reinterpret_cast<uintptr_t>(epilogue.out) / 2 | epilogue.out_stride | schedule_.pairs;
    return schedule_.plain_output && problem_.weight.n % 2 == 0 && offsets % Width == 0;
  }

  __device__ void write_plain(uint32_t token, const Values& values) const {
    const Epilogue& epilogue = problem_.epilogue;
    uint16_t* lower = static_cast<uint16_t*>(epilogue.out) + token * epilogue.out_stride + first_pair_;
    if constexpr (Width == 1) {
      const uint32_t both = pack_pair(values[0][0], values[1][0], epilogue.out_type);
      lower[0] = static_cast<uint16_t>(both);
      lower[schedule_.pairs] = static_cast<uint16_t>(both >> 16);
    } else {
#pragma unroll
      for (int half = 0; half < 2; ++half)
        *reinterpret_cast<uint32_t*>(lower + half * schedule_.pairs) =
            pack_pair(values[half][0], values[half][1], epilogue.out_type);
    }
  }

  __device__ void write_fused(int token, Values values) const {
    const Epilogue& epilogue = problem_.epilogue;
#pragma unroll 1
    for (int half = 0; half < (epilogue.gated ? 1 : 2); ++half, values[0] = values[1]) {
      const int first = half * schedule_.pairs + first_pair_;
      const int end = half ? problem_.weight.n : schedule_.pairs;
      uint32_t residual_bits[Width] = {};
#pragma unroll
      for (int i = 0; i < Width; ++i)
        if (epilogue.residual && first + i < end)
          residual_bits[i] = load_bits(epilogue.residual, token * epilogue.residual_stride + first + i,
                                       epilogue.residual_type);
#pragma unroll
      for (int i = 0; i < Width; ++i) {
        float value = values[0][i];
        if (epilogue.activation != Activation::kNone) value = activate(value, epilogue.activation);
        if (epilogue.gated) value = arch::multiply(value, values[1][i]);
        value = arch::add(value, to_float(residual_bits[i], epilogue.residual_type));
        if (first + i < end)
          store_float(epilogue.out, token * epilogue.out_stride + first + i, epilogue.out_type, value);
      }
    }
  }

  const Schedule& schedule_;
  const Problem& problem_;
  int first_pair_;
  PairTerms terms_[Width];
};

}  // namespace mixgemm
