// The dequantizer for integer codes with offsets or fractional zero points.
#pragma once

#include "format/scaling_dequantizer.cuh"

namespace mixgemm {

// An offset would lose too much in 16 bits. So the code whose weight is nearest zero serves as an
// integer zero point, which leaves a remainder of half a scale at most:
//
//   weight = (code - whole zero point) * (high + low) + remainder
//
// Where T holds a `Scale`, there is no low part.
template <class Record, class Scale, class Code, class T>
class OffsetDequantizer {
  using Unpacker = typename Code::template ToFloat<T>;
  static constexpr int kParts = kScaleParts<Scale, T>;
  enum { kAddends, kRemainders, kHigh, kLow };

 public:
  static constexpr bool kUsesChannelScales = kScalarOf<T> == Scalar::kFloat16;
  static constexpr float kUnit = Unpacker::kUnit;

  using Terms = GroupTerms<2 + kParts>;

  __device__ void start(const PackedWeight& weight, int strip) { gain_.load(weight, strip); }

  __device__ Terms terms_of(const Record& record, const RecordFormat& format) const {
    Float2 scales = record.scales(format), negated_zeros, remainders;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const float scale = scales[half] *= gain_[half];
      // Adding -0 changes nothing, so the compiler drops what a record lacks.
      float offset = -0.0f, shift = -0.0f, negated_zero = -0.0f;
      if constexpr (Record::kHasOffsets) {
        offset = record.offsets(format)[half] * (gain_[half] / kUnit);
        shift = offset * arch::fast_reciprocal(scale);
      }
      if constexpr (Record::kHasZeros)
        negated_zero = record.zeros(format, Code::kBits)[half] / -kUnit;
      negated_zeros[half] = nearest_whole(negated_zero + shift);
      remainders[half] = arch::multiply_add(negated_zero - negated_zeros[half], scale, offset);
    }
    const auto parts = split_scales<T>(scales[0], scales[1]);
    Terms terms{Unpacker::addends_for(negated_zeros),
                arch::pack_pair<T>(remainders[0], remainders[1]), parts[0]};
    if constexpr (kParts == 2) terms.pairs[kLow] = parts[1];
    return terms;
  }

  __device__ void set_terms(const Terms& terms) {
    unpack_.set_addends(terms.pairs[kAddends]);
    terms_ = terms;
  }

  __device__ Word4 operator()(const AtomCodes<Code::kBits>& codes, int j) const {
    Word4 weights = unpack_(codes, j);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const auto term = [&](int name) { return arch::broadcast_half(terms_.pairs[name], i % 2); };
      uint32_t rest = term(kRemainders);
      if constexpr (kParts == 2) rest = arch::multiply_add_pairs<T>(weights[i], term(kLow), rest);
      weights[i] = arch::multiply_add_pairs<T>(weights[i], term(kHigh), rest);
    }
    return weights;
  }

 private:
  // The nearest zero point that the unpacker can take; both it and the argument are -zero / kUnit.
  // Saturation clamps it, NaN included, and adding a number whose last place is one step rounds it.
  __device__ static float nearest_whole(float value) {
    constexpr float kLeast = -Unpacker::kMaxZero / kUnit;
    constexpr float kRange = (Unpacker::kMaxZero - Unpacker::kMinZero) / kUnit;
    constexpr float kRounder = 0x1.8p23f / kUnit;
    const float share = arch::saturate(arch::multiply_add(value, 1 / kRange, -kLeast / kRange));
    return arch::multiply_add(share, kRange, kRounder + kLeast) - kRounder;
  }

  Unpacker unpack_;
  ChannelGain<kUsesChannelScales> gain_;
  Terms terms_ = {};
};

}  // namespace mixgemm
