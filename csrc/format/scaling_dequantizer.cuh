// Dequantizers for weights that are a code, less any integer zero point, times a scale. The
// subtraction is exact, so each weight is rounded once.
#pragma once

#include "warp/atom_codes.cuh"
#include "warp/pairs.cuh"

namespace mixgemm {

// The reciprocal of a quad's two channel factors. Scales are multiplied by it, which keeps the
// weights clear of overflow and subnormals, and the epilogue multiplies the factors back in.
template <bool Used>
class ChannelGain {
 public:
  __device__ void load(const PackedWeight& weight, int strip) {
    if constexpr (Used) {
      const Float2 factors = reinterpret_cast<const Float2*>(
          weight.channel_factors())[min(strip, weight.strips() - 1) * kStripPairs + quad_index()];
      gain_ = {arch::fast_reciprocal(factors[0]), arch::fast_reciprocal(factors[1])};
    }
  }

  __device__ float operator[](int half) const { return Used ? gain_[half] : 1; }

 private:
  Float2 gain_ = {1, 1};
};

// Two scales as a pair of T, and what rounding to T left of them.
template <class T>
__device__ inline Vector<uint32_t, 2> split_scales(float lower, float upper) {
  const uint32_t high = arch::pack_pair<T>(lower, upper);
  const Float2 taken = arch::unpack_pair<T>(high);
  return {high, arch::pack_pair<T>(lower - taken[0], upper - taken[1])};
}

// Multiplies by scales that arrive as pairs of T: one pair, or with two `Parts` their sum.
template <class Code, class T, int Parts = 1>
class PairScaler {
 public:
  using Unpacker = typename Code::template ToFloat<T>;

  template <class Terms>
  __device__ void set_terms(const Terms& terms) {
#pragma unroll
    for (int i = 0; i < 2 * Parts; ++i)
      scales_[i / 2][i % 2] = arch::broadcast_half(terms.pairs[i / 2], i % 2);
  }

  __device__ Word4 operator()(const AtomCodes<Code::kBits>& codes, int j) const {
    Word4 weights = unpack_.for_scaling(codes, j);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const uint32_t last = arch::multiply_pairs<T>(weights[i], scales_[Parts - 1][i % 2]);
      weights[i] =
          Parts == 1 ? last : arch::multiply_add_pairs<T>(weights[i], scales_[0][i % 2], last);
    }
    return weights;
  }

 protected:
  Unpacker unpack_;

 private:
  uint32_t scales_[Parts][2] = {};
};

template <class T>
inline constexpr int kSignificantBits = kScalarOf<T> == Scalar::kFloat32   ? 24
                                        : kScalarOf<T> == Scalar::kFloat16 ? 11
                                                                           : 8;

// The numbers of type T that it takes to hold a scale.
template <class Scale, class T>
inline constexpr int kScaleParts = kSignificantBits<Scale> > kSignificantBits<T> ? 2 : 1;

// For records that give their scales as floats, with the precision of `Scale`.
template <class Scales, class Scale, class Code, class T>
class ScalingDequantizer : public PairScaler<Code, T, kScaleParts<Scale, T>> {
  using Unpacker = typename Code::template ToFloat<T>;
  static constexpr int kParts = kScaleParts<Scale, T>;

 public:
  static constexpr bool kUsesChannelScales = Unpacker::kNeedsChannelFactor;
  static constexpr float kUnit = Unpacker::kScaledUnit;

  using Terms = GroupTerms<kParts + Scales::kHasZeroBytes>;

  __device__ void start(const PackedWeight& weight, int strip) { gain_.load(weight, strip); }

  __device__ Terms terms_of(const typename Scales::Record& record,
                            const RecordFormat& format) const {
    Terms terms;
    if constexpr (kScalarOf<Scale> == kScalarOf<T> && !kUsesChannelScales) {
      terms.pairs[0] = record.scale_bits[0];
    } else {
      const Float2 scales = record.scales(format);
      const auto parts = split_scales<T>(scales[0] * gain_[0] * Unpacker::kScaleBoost,
                                         scales[1] * gain_[1] * Unpacker::kScaleBoost);
#pragma unroll
      for (int i = 0; i < kParts; ++i) terms.pairs[i] = parts[i];
    }
    if constexpr (Scales::kHasZeroBytes)
      terms.pairs[kParts] = Unpacker::addends_for_bytes(record.zero_bytes);
    return terms;
  }

  __device__ void set_terms(const Terms& terms) {
    if constexpr (Scales::kHasZeroBytes) this->unpack_.set_addends(terms.pairs[kParts]);
    PairScaler<Code, T, kParts>::set_terms(terms);
  }

 private:
  ChannelGain<kUsesChannelScales> gain_;
};

}  // namespace mixgemm
