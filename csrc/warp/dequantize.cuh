// Codes to scaled 16-bit weights, for kernels with too many tokens to scale each group's sums.
#pragma once

#include <cmath>

#include "warp/codes.cuh"
#include "warp/record.cuh"

namespace mixgemm {

// float16 weights are kept clear of its subnormals by a factor, which the epilogue takes back.
template <class T>
inline constexpr bool kNeedsChannelFactor = kScalarOf<T> == Scalar::kFloat16;

// One strip's dequantizer. The zero is subtracted first, exactly, so each weight is rounded once.
// A scale with more bits than T is `Wide`, and applied as the sum of two.
template <class Config, bool Wide = Config::kMode == ScaleMode::kAffine>
class Dequantizer {
  using T = typename Config::Input;
  static constexpr ScaleMode kMode = Config::kMode;
  using Unpacker = FloatUnpacker<T, Config::kBits>;
  static constexpr bool kUnpackerScales =
      kMode == ScaleMode::kGroup && !Wide && kScalarOf<T> == Scalar::kBfloat16;

 public:
  __device__ void start(const PackedWeight& weight, int strip) {
    if constexpr (Config::kGrouped && kNeedsChannelFactor<T>) {
      const Float2 factors = load_channel_scales(weight, strip);
      gain_ = {arch::fast_reciprocal(factors[0]), arch::fast_reciprocal(factors[1])};
    }
  }

  // A group's constants, each a pair for the lower channel and the upper.
  struct Terms {
    uint32_t high = 0, low = 0, addends = 0, rests = 0;
  };

  __device__ void set_group(const Record<kMode>& record, const RecordFormat& format) {
    if constexpr (kMode == ScaleMode::kGroupZero) unpack_.set_zero_bytes(record.zero_bytes);
    if constexpr (kMode == ScaleMode::kSmallGroup)
      unpack_.set_zero_bytes(format.zeros == Scalar::kNone ? Unpacker::kMiddleZeros
                                                           : record.zero_bytes);
    if constexpr (kMode == ScaleMode::kAffine)
      set_terms(affine_terms(record, format));
    else if constexpr (Wide || kNeedsChannelFactor<T>)
      set_terms(scale_terms(record.scales(format)));
    else if constexpr (kUnpackerScales)
      unpack_.set_small_scales(record.scale_bits);
    else
      set_terms({.high = record.scale_bits});
  }

  // Affine terms are dear. So each lane of a quad works out those of one step of an atom, and
  // shares them when that step comes.
  __device__ void prepare_own_step(const Record<kMode>& record, const RecordFormat& format) {
    own_ = affine_terms(record, format);
  }

  __device__ void enter_step(int step) {
    const int lane = 4 * quad_index() + step;
    set_terms({arch::shuffle(own_.high, lane), arch::shuffle(own_.low, lane),
               arch::shuffle(own_.addends, lane), arch::shuffle(own_.rests, lane)});
  }

  __device__ Word4 operator()(const AtomCodes<Config::kBits>& codes, int j) const {
    Word4 weights = unpack_(codes, j);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if constexpr (Wide)
        weights[i] = arch::multiply_add_pairs<T>(
            weights[i], high_[i % 2],
            arch::multiply_add_pairs<T>(weights[i], low_[i % 2], rest_[i % 2]));
      else if constexpr (Config::kGrouped && !kUnpackerScales)
        weights[i] = arch::multiply_pairs<T>(weights[i], high_[i % 2]);
    }
    return weights;
  }

 private:
  __device__ void set_terms(const Terms& terms) {
    if constexpr (kMode == ScaleMode::kAffine) unpack_.set_addends(terms.addends);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      high_[half] = broadcast_half(terms.high, half);
      if constexpr (Wide) low_[half] = broadcast_half(terms.low, half);
      if constexpr (kMode == ScaleMode::kAffine) rest_[half] = broadcast_half(terms.rests, half);
    }
  }

  __device__ Terms scale_terms(const Float2& scales) const {
    const float lower = scales[0] * gain_[0], upper = scales[1] * gain_[1];
    const uint32_t high = arch::pack_pair<T>(lower, upper);
    const Float2 taken = arch::unpack_pair<T>(high);
    return {.high = high, .low = arch::pack_pair<T>(lower - taken[0], upper - taken[1])};
  }

  // An offset would lose too much in 16 bits. The code whose weight is nearest zero serves as an
  // integer zero point, and leaves a rest of half a step at most.
  __device__ Terms affine_terms(const Record<kMode>& record, const RecordFormat& format) const {
    const Float2 scales = record.scales(format);
    Float2 zeros = record.zeros(format, Config::kBits);
    Terms terms = scale_terms(scales);
    if (!format.has_only_whole_zeros()) {
      Float2 rests = record.offsets(format);
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const float shift =
            rests[half] == 0 ? 0 : rests[half] * arch::fast_reciprocal(scales[half]);
        const float whole =
            rintf(fminf(fmaxf(zeros[half] - shift, Unpacker::kMinZero), Unpacker::kMaxZero));
        rests[half] = arch::multiply_add(whole - zeros[half], scales[half], rests[half]) *
                      (gain_[half] / kUnpackedUnit<T>);
        zeros[half] = whole;
      }
      terms.rests = arch::pack_pair<T>(rests[0], rests[1]);
    }
    terms.addends = Unpacker::addends_for(zeros);
    return terms;
  }

  Unpacker unpack_;
  Terms own_ = {};
  Float2 gain_ = {1, 1};
  uint32_t high_[2] = {}, low_[2] = {}, rest_[2] = {};
};

// Under bfloat16 activations, all but small bfloat16 scales get a main loop of their own, with a
// wide dequantizer, so that those do not pay for it.
template <class Config>
inline constexpr bool kMayNeedWideScales = kScalarOf<typename Config::Input> == Scalar::kBfloat16 &&
                                           Config::kGrouped && Config::kMode != ScaleMode::kAffine;

template <class Config>
using WideDequantizer =
    Dequantizer<Config, kMayNeedWideScales<Config> || Config::kMode == ScaleMode::kAffine>;

}  // namespace mixgemm
