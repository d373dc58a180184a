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
  using Terms = Vector<uint32_t, Parts>;

  __device__ void set_terms(const Terms& terms) {
#pragma unroll
    for (int i = 0; i < 2 * Parts; ++i) scales_[i / 2][i % 2] = broadcast_half(terms[i / 2], i % 2);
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

// For records that give their scales as floats, with the precision of `Scale`.
template <class Scales, class Scale, class Code, class T>
class ScalingDequantizer
    : public PairScaler<Code, T, (kSignificantBits<Scale> > kSignificantBits<T>) ? 2 : 1> {
  using Unpacker = typename Code::template ToFloat<T>;
  using Record = typename Scales::Record;

 public:
  using typename ScalingDequantizer::PairScaler::Terms;
  static constexpr bool kUsesChannelScales = Unpacker::kNeedsChannelFactor;
  static constexpr float kUnit = Unpacker::kScaledUnit;

  __device__ void start(const PackedWeight& weight, int strip) { gain_.load(weight, strip); }

  __device__ Terms terms_of(const Record& record, const RecordFormat& format) const {
    if constexpr (kScalarOf<Scale> == kScalarOf<T> && !kUsesChannelScales) {
      return {record.scale_bits[0]};
    } else {
      const Float2 scales = record.scales(format);
      const auto parts = split_scales<T>(scales[0] * gain_[0] * Unpacker::kScaleBoost,
                                         scales[1] * gain_[1] * Unpacker::kScaleBoost);
      if constexpr (sizeof(Terms) == sizeof(parts))
        return parts;
      else
        return {parts[0]};
    }
  }

  __device__ void set_group(const Record& record, const RecordFormat& format) {
    if constexpr (Scales::kHasZeroBytes) this->unpack_.set_zero_bytes(record.zero_bytes);
    this->set_terms(terms_of(record, format));
  }

 private:
  ChannelGain<kUsesChannelScales> gain_;
};

}  // namespace mixgemm
