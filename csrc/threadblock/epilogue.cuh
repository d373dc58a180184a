// From finished accumulators to the output: scales, bias, activation, gate and residual.
#pragma once

#include <cmath>

#include "core/config.h"
#include "core/schedule.h"
#include "warp/convert.cuh"

namespace mixgemm {

__device__ inline float activate(float x, ActivationFunction activation) {
  if (activation == ActivationFunction::kGelu) return 0.5f * x * (1 + erff(0.70710678f * x));
  // (1 + tanh(u)) / 2 is the sigmoid of 2u.
  const float argument = activation == ActivationFunction::kSilu
                             ? x
                             : x * arch::multiply_add(0.07135481f * x, x, 1.59576912f);
  return x * arch::fast_reciprocal(1 + arch::fast_exp(-argument));
}

// gpt-oss's gate. It compares, because fminf and fmaxf would drop a NaN.
__device__ inline float clamped_swiglu(float gate, float up) {
  constexpr float kLimit = 7, kSlope = 1.702f;
  gate = gate > kLimit ? kLimit : gate;
  up = up > kLimit ? kLimit : up < -kLimit ? -kLimit : up;
  return gate * arch::fast_reciprocal(1 + arch::fast_exp(-kSlope * gate)) * (up + 1);
}

// The scales and biases of `Width` pairs of channels. They are requested long before they are used.
template <int Width, OutputScaling Scaling>
class ChannelTerms {
 public:
  // The pairs are `step` apart. Those past the weight's last pair take its terms.
  __device__ ChannelTerms(const Schedule& schedule, int first_pair, int step, int expert)
      : schedule_(schedule), first_pair_(first_pair), step_(step), expert_(expert) {
    const Float2* scales = reinterpret_cast<const Float2*>(
        schedule.problem.weight.moved_by(schedule.expert_offset(expert)).channel_scales);
#pragma unroll
    for (int i = 0; i < Width; ++i)
      scales_[i] = Scaling.channel_scales ? scales[pair(i)] : Float2{1, 1};
  }

  // Only after pdl_wait: the previous kernel may have written it.
  __device__ void request_bias() {
    const Problem& problem = schedule_.problem;
    if (!problem.epilogue.bias) return;
#pragma unroll
    for (int i = 0; i < 2 * Width; ++i) {
      const int channel = min(pair(i / 2) + i % 2 * schedule_.pairs, problem.weight.n - 1);
      const int64_t index = expert_ * schedule_.grouping.bias_stride + channel;
      bias_[i / 2][i % 2] =
          arch::as_float(load_bits(problem.epilogue.bias, index, problem.epilogue.bias_type));
    }
  }

  // Waits for the loads, and comes once before `apply`.
  __device__ void resolve() {
    const Scalar type = schedule_.problem.epilogue.bias_type;
#pragma unroll
    for (int i = 0; i < 2 * Width; ++i) scales_[i / 2][i % 2] *= Scaling.unit;
    if (size_of(type) != 2) return;
#pragma unroll
    for (int i = 0; i < Width; ++i)
      bias_[i] = unpack_pair(arch::as_bits(bias_[i][0]) | arch::as_bits(bias_[i][1]) << 16, type);
  }

  __device__ float scale(int i, int half) const { return scales_[i][half]; }

  __device__ float apply(float sum, int i, int half, float row_scale) const {
    return arch::multiply_add(sum, scales_[i][half] * row_scale, bias_[i][half]);
  }

 private:
  __device__ int pair(int i) const { return min(first_pair_ + i * step_, schedule_.pairs - 1); }

  const Schedule& schedule_;
  int first_pair_, step_, expert_;
  Float2 scales_[Width];
  Float2 bias_[Width] = {};  // raw bits until resolved
};

// One token's sums for neighbouring pairs of channels.
template <int Width>
using PairSums = Vector<Float2, Width>;

// Writes `Width` neighbouring pairs of channels, for one token at a time.
template <int Width, OutputScaling Scaling, bool Grouped = false>
class OutputWriter {
 public:
  ChannelTerms<Width, Scaling> terms;

  __device__ OutputWriter(const Schedule& schedule, int first_pair, int expert = 0)
      : terms(schedule, first_pair, 1, expert), schedule_(schedule), first_pair_(first_pair) {}

  __device__ int first_pair() const { return first_pair_; }

  // One block's share of a split-K, for sum_splits, which knows nothing of the weight's format.
  __device__ void write_partial(Float2* to, PairSums<Width> sums) const {
#pragma unroll
    for (int i = 0; i < 2 * Width; ++i) sums[i / 2][i % 2] *= terms.scale(i / 2, i % 2);
    *reinterpret_cast<PairSums<Width>*>(to) = sums;
  }

  // If the schedule has plain output.
  __device__ void write_plain(uint32_t token, const PairSums<Width>& sums, float row_scale) const {
    const Epilogue& epilogue = schedule_.problem.epilogue;
    uint16_t* lower =
        static_cast<uint16_t*>(epilogue.out) + token * epilogue.out_stride + first_pair_;
    const PairSums<Width> values = scaled(sums, row_scale);
    if constexpr (Width == 1) {
      const uint32_t both = pack_pair(values[0][0], values[0][1], epilogue.out_type);
      lower[0] = static_cast<uint16_t>(both);
      lower[schedule_.pairs] = static_cast<uint16_t>(both >> 16);
    } else if (epilogue.out_type == Scalar::kFloat16) {
      write_words<Half>(lower, values);
    } else {
      write_words<Bfloat16>(lower, values);
    }
  }

  __device__ void write(int token, const PairSums<Width>& sums, float row_scale) const {
    const Epilogue& epilogue = schedule_.problem.epilogue;
    PairSums<Width> values = scaled(sums, row_scale);
    // The upper half moves into the lower one's registers, so the loop need not be unrolled.
#pragma unroll 1
    for (int half = 0; half < (epilogue.gated ? 1 : 2); ++half) {
      const int first = half * schedule_.pairs + first_pair_;
      const int count = (half ? schedule_.problem.weight.n : schedule_.pairs) - first;
      float results[Width];
#pragma unroll
      for (int i = 0; i < Width; ++i) results[i] = values[i][0], values[i][0] = values[i][1];
      activate_and_gate(results, values);
      if (epilogue.residual) add_residual(results, token * epilogue.residual_stride + first, count);
      store(results, token * epilogue.out_stride + first, count);
    }
  }

 private:
  __device__ PairSums<Width> scaled(PairSums<Width> sums, float row_scale) const {
#pragma unroll
    for (int i = 0; i < 2 * Width; ++i)
      sums[i / 2][i % 2] = terms.apply(sums[i / 2][i % 2], i / 2, i % 2, row_scale);
    return sums;
  }

  __device__ void activate_and_gate(float (&results)[Width], const PairSums<Width>& values) const {
    const Epilogue& epilogue = schedule_.problem.epilogue;
    if (Grouped && epilogue.activation == ActivationFunction::kClampedSwiglu) {
#pragma unroll
      for (int i = 0; i < Width; ++i) results[i] = clamped_swiglu(results[i], values[i][1]);
      return;
    }
    if (epilogue.activation != ActivationFunction::kNone) {
#pragma unroll
      for (int i = 0; i < Width; ++i) results[i] = activate(results[i], epilogue.activation);
    }
    if (epilogue.gated) {
#pragma unroll
      for (int i = 0; i < Width; ++i) results[i] = arch::multiply(results[i], values[i][1]);
    }
  }

  template <class T>
  __device__ void write_words(uint16_t* lower, const PairSums<Width>& values) const {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      Vector<uint32_t, Width / 2> words;
#pragma unroll
      for (int i = 0; i < Width; i += 2)
        words[i / 2] = arch::pack_pair<T>(values[i][half], values[i + 1][half]);
      *reinterpret_cast<decltype(words)*>(lower + half * schedule_.pairs) = words;
    }
  }

  __device__ void add_residual(float (&results)[Width], int64_t index, int count) const {
    const Epilogue& epilogue = schedule_.problem.epilogue;
    uint32_t bits[Width];
#pragma unroll
    for (int i = 0; i < Width; ++i)
      bits[i] = i < count ? load_bits(epilogue.residual, index + i, epilogue.residual_type) : 0;
#pragma unroll
    for (int i = 0; i < Width; ++i)
      results[i] = arch::add(results[i], to_float(bits[i], epilogue.residual_type));
  }

  __device__ void store(const float (&results)[Width], int64_t index, int count) const {
    const Epilogue& epilogue = schedule_.problem.epilogue;
    if constexpr (Width == 4) {
      if (schedule_.aligned_output) {
        *reinterpret_cast<Vector<uint32_t, 2>*>(static_cast<uint16_t*>(epilogue.out) + index) = {
            pack_pair(results[0], results[1], epilogue.out_type),
            pack_pair(results[2], results[3], epilogue.out_type)};
        return;
      }
    }
#pragma unroll
    for (int i = 0; i < Width; ++i)
      if (i < count) store_float(epilogue.out, index + i, epilogue.out_type, results[i]);
  }

  const Schedule& schedule_;
  int first_pair_;
};

}  // namespace mixgemm
