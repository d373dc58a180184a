// The dequantizer for integer codes with offsets or fractional zero points.
#pragma once

#include <cmath>

#include "format/scaling_dequantizer.cuh"

namespace mixgemm {

// An offset would lose too much in 16 bits. So the code whose weight is nearest zero serves as an
// integer zero point, which leaves a remainder of half a scale at most:
//
//   weight = (code - whole zero point) * (high + low) + remainder
template <class Record, class Code, class T>
class OffsetDequantizer {
  using Unpacker = typename Code::template ToFloat<T>;
  enum { kHigh, kLow, kAddends, kRemainders };

 public:
  static constexpr bool kUsesChannelScales = kScalarOf<T> == Scalar::kFloat16;
  static constexpr float kUnit = Unpacker::kUnit;

  // A group's constants, each a pair for the lower channel and the upper.
  using Terms = Word4;

  __device__ void start(const PackedWeight& weight, int strip) { gain_.load(weight, strip); }

  __device__ Terms terms_of(const Record& record, const RecordFormat& format) const {
    const Float2 scales = record.scales(format);
    Float2 zeros = record.zeros(format, Code::kBits);
    const auto parts = split_scales<T>(scales[0] * gain_[0], scales[1] * gain_[1]);
    Terms terms{parts[0], parts[1], 0, 0};
    if (!Record::has_only_whole_zeros(format)) {
      Float2 offsets = record.offsets(format);
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const float shift =
            offsets[half] == 0 ? 0 : offsets[half] * arch::fast_reciprocal(scales[half]);
        const float whole =
            rintf(fminf(fmaxf(zeros[half] - shift, Unpacker::kMinZero), Unpacker::kMaxZero));
        offsets[half] = arch::multiply_add(whole - zeros[half], scales[half], offsets[half]) *
                        (gain_[half] / kUnit);
        zeros[half] = whole;
      }
      terms[kRemainders] = arch::pack_pair<T>(offsets[0], offsets[1]);
    }
    terms[kAddends] = Unpacker::addends_for(zeros);
    return terms;
  }

  __device__ void set_terms(const Terms& terms) {
    unpack_.set_addends(terms[kAddends]);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      high_[half] = broadcast_half(terms[kHigh], half);
      low_[half] = broadcast_half(terms[kLow], half);
      remainder_[half] = broadcast_half(terms[kRemainders], half);
    }
  }

  __device__ void set_group(const Record& record, const RecordFormat& format) {
    set_terms(terms_of(record, format));
  }

  __device__ Word4 operator()(const AtomCodes<Code::kBits>& codes, int j) const {
    Word4 weights = unpack_(codes, j);
#pragma unroll
    for (int i = 0; i < 4; ++i)
      weights[i] = arch::multiply_add_pairs<T>(
          weights[i], high_[i % 2],
          arch::multiply_add_pairs<T>(weights[i], low_[i % 2], remainder_[i % 2]));
    return weights;
  }

 private:
  Unpacker unpack_;
  ChannelGain<kUsesChannelScales> gain_;
  uint32_t high_[2] = {}, low_[2] = {}, remainder_[2] = {};
};

}  // namespace mixgemm
