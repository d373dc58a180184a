// The dequantizer for short integer codes whose scales have more significant bits than bfloat16.
#pragma once

#include "format/scaling_dequantizer.cuh"

namespace mixgemm {

// The bits that a scale can have while its product with any code - zero fits bfloat16's eight.
template <class Scales, class Code>
inline constexpr int kLeadingBits = 8 - Code::kBits + !Scales::kHasZeroBytes;

// The multiply-add that unpacks a code also applies the scale's leading bits, exactly. A second one
// applies the rest, as a ratio to those, and is the only one that rounds:
//
//   product = (code - zero) * leading
//   weight  = product + product * ratio
//
// That is one fewer than a scale in two parts takes.
template <class Scales, class Code>
class RatioDequantizer {
  using T = Bfloat16;
  using Unpacker = typename Code::template ToFloat<T>;
  enum { kGains, kAddends, kRatios };
  // Raw codes are subnormals, so a channel's largest scale goes to the top of the range.
  static constexpr int kBoost = 112 + Code::kBits;

 public:
  static constexpr bool kUsesChannelScales = true;
  static constexpr float kUnit = exact_power_of_two(133 - kBoost);

  using Terms = GroupTerms<3>;

  __device__ void start(const PackedWeight& weight, int strip) { gain_.load(weight, strip); }

  __device__ Terms terms_of(const typename Scales::Record& record,
                            const RecordFormat& format) const {
    constexpr uint32_t kLeadingMask = ~0u << (kSignificantBits<float> - kLeadingBits<Scales, Code>);
    const Float2 scales = record.scales(format);
    uint32_t leading[2], zero_bytes = Unpacker::kMiddleBytes;
    float ratios[2];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const float scale = scales[half] * gain_[half];
      leading[half] = arch::as_bits(scale) & kLeadingMask;
      // A scale of zero gives NaN, which saturates to 0.
      ratios[half] = arch::saturate(
          arch::multiply_add(scale, arch::fast_reciprocal(arch::as_float(leading[half])), -1));
    }
    if constexpr (Scales::kHasZeroBytes) zero_bytes = record.zero_bytes;
    const uint32_t multipliers = arch::multiply_pairs<T>(
        arch::permute_bytes(leading[0], leading[1], 0x7632), power_of_two<T>(kBoost));
    const GroupTerms<2> exact = Unpacker::terms_for(multipliers, zero_bytes);
    return {exact.pairs[kGains], exact.pairs[kAddends], arch::pack_pair<T>(ratios[0], ratios[1])};
  }

  __device__ void set_terms(const Terms& terms) {
    unpack_.set_gains(terms.pairs[kGains]);
    unpack_.set_addends(terms.pairs[kAddends]);
    ratios_ = terms.pairs[kRatios];
  }

  __device__ Word4 operator()(const AtomCodes<Code::kBits>& codes, int j) const {
    Word4 weights = unpack_(codes, j);
#pragma unroll
    for (int i = 0; i < 4; ++i)
      weights[i] =
          arch::multiply_add_pairs<T>(weights[i], arch::broadcast_half(ratios_, i % 2), weights[i]);
    return weights;
  }

 private:
  Unpacker unpack_;
  ChannelGain<true> gain_;
  uint32_t ratios_ = 0;
};

// For records that give their scales as floats. With three leading bits the ratio is under a
// quarter, so the scale is right to 2^-11, an eighth of what rounding the weight may cost.
template <class Scales, class Scale, class Code, class T>
using DequantizerOfScales =
    Select<Code::kType == CodeType::kInt && kScalarOf<T> == Scalar::kBfloat16 &&
               kScaleParts<Scale, T> == 2 && kLeadingBits<Scales, Code> >= 3,
           RatioDequantizer<Scales, Code>, ScalingDequantizer<Scales, Scale, Code, T>>;

}  // namespace mixgemm
