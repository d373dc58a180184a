// The general case of integer codes: groups of any multiple of 16, with scales, zero points and
// offsets whose types are known only at run time.
#pragma once

#include <cmath>

#include "format/channel_factor.cuh"
#include "warp/atom_codes.cuh"
#include "warp/convert.cuh"

namespace mixgemm {

struct AffineScales {
  static constexpr int kMinGroupDepth = kStepDepth;
  static constexpr int kMaxRecordBytes = 3 * kStripChannels * sizeof(float);
  static constexpr bool kGroupsDivideAtoms = false;
  static constexpr bool kHasZeroBytes = false;
  static constexpr bool kHasOffsets = true;
  static constexpr bool kDecodedOncePerQuad = true;
  static constexpr bool kDecodedWithBranches = true;

  static constexpr bool accepts(const PackedWeight& weight) { return weight.group_size > 0; }

  // A quad's pair of channels in one record, as raw bits.
  class Record {
   public:
    __device__ void load(const uint8_t* record, const RecordFormat& format, int /*step*/) {
      scales_ = zeros_ = offsets_ = {};
      if (format.is_compact()) [[likely]] {
        scales_[0] = reinterpret_cast<const uint32_t*>(record)[quad_index()];
        if (format.zeros == Scalar::kUint8)
          zeros_[0] = reinterpret_cast<const uint16_t*>(record + 2 * kStripChannels)[quad_index()];
        return;
      }
      scales_ = load_plane(record, format.scales);
      zeros_ = load_plane(record + format.zeros_at(), format.zeros);
      offsets_ = load_plane(record + format.offsets_at(), format.offsets);
    }

    __device__ Float2 scales(const RecordFormat& format) const {
      return floats(scales_, format.scales, 1);
    }

    __device__ Float2 zeros(const RecordFormat& format, int bits) const {
      if (format.zeros != Scalar::kUint8)
        return floats(zeros_, format.zeros, format.default_zero(bits));
      return {static_cast<float>(zeros_[0] & 255), static_cast<float>(zeros_[0] >> 8)};
    }

    __device__ Float2 offsets(const RecordFormat& format) const {
      return floats(offsets_, format.offsets, 0);
    }

   private:
    using Bits = Vector<uint32_t, 2>;

    __device__ static Bits load_plane(const uint8_t* plane, Scalar type) {
      Bits bits = {};
      if (size_of(type) == 4) bits = reinterpret_cast<const Bits*>(plane)[quad_index()];
      if (size_of(type) == 2) bits[0] = reinterpret_cast<const uint32_t*>(plane)[quad_index()];
      if (size_of(type) == 1) bits[0] = reinterpret_cast<const uint16_t*>(plane)[quad_index()];
      return bits;
    }

    __device__ static Float2 floats(const Bits& bits, Scalar type, float absent) {
      if (type == Scalar::kNone) return {absent, absent};
      if (type == Scalar::kFloat32) return {arch::as_float(bits[0]), arch::as_float(bits[1])};
      return unpack_pair(bits[0], type);
    }

    Bits scales_, zeros_, offsets_;
  };

  // An offset would lose too much in 16 bits. So the code whose weight is nearest zero serves as an
  // integer zero point, which leaves a remainder of half a scale at most:
  //
  //   weight = (code - whole zero point) * (high + low) + remainder
  template <class Code, class T>
  class Dequantizer {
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
      const SplitScales<T> split(gain_.times(scales));
      Terms terms{split.high, split.low, 0, 0};
      if (!format.has_only_whole_zeros()) {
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
};

}  // namespace mixgemm
