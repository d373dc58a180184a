// One byte of scale for each small group of float codes: MXFP4's power of two for 32 columns, and
// NVFP4's E4M3 for 16. Both become 16-bit multipliers without a trip through float32, and every
// product with a code is exact.
#pragma once

#include "format/float_code.cuh"
#include "format/folded_exponents.cuh"
#include "format/scales_traits.h"
#include "format/scaling_dequantizer.cuh"

namespace mixgemm {

template <int Depth, Scalar Type>
struct ByteScales : ScalesTraits {
  static constexpr int kMinGroupDepth = Depth;
  static constexpr int kMaxRecordBytes = kStripChannels;
  static constexpr bool kGroupsDivideAtoms = true;

  static constexpr bool accepts(const PackedWeight& weight) {
    return weight.group_size == Depth && weight.format == RecordFormat{Type};
  }

  struct Record {
    uint32_t bytes = 0;  // the lower channel's, then the upper one's

    __device__ void load(const uint8_t* record, const RecordFormat&, int /*step*/) {
      bytes = reinterpret_cast<const uint16_t*>(record)[quad_index()];
    }
  };
};

// The packer has shifted each channel's exponents so that the largest is kTopExponentByte.
struct E8m0Scales : ByteScales<32, Scalar::kE8m0> {
  static constexpr bool kRelativeToChannel = true;
  static constexpr bool kPowersOfTwo = true;
  using Folded = FoldedExponents;

  struct Record : ByteScales::Record {
    __device__ Float2 scales(const RecordFormat&) const {
      constexpr float kOverTop = exact_power_of_two(127 - kTopExponentByte);
      return {arch::as_float((bytes & 255) << 23) * kOverTop,
              arch::as_float(bytes >> 8 << 23) * kOverTop};
    }
  };

  template <class Code, class T>
  struct Dequantizer : PairScaler<Code, T> {
    static constexpr bool kHalf = kScalarOf<T> == Scalar::kFloat16;
    static constexpr int kTopExponent = kHalf ? 15 : 127;  // that the channel's largest scale gets
    static constexpr bool kUsesChannelScales = true;
    static constexpr float kUnit =
        exact_power_of_two(Code::template ToFloat<T>::kRawExponent - kTopExponent);

    __device__ void start(const PackedWeight&, int /*strip*/) {}

    // The byte is a bfloat16's exponent field. A float16 has no room for the smallest of them, so
    // there it goes through a conversion, which rounds those to zero.
    __device__ GroupTerms<1> terms_of(const Record& record, const RecordFormat&) const {
      const uint32_t pair = arch::permute_bytes(record.bytes, 0, 0x4140) << 7;
      if constexpr (kHalf) {
        const Float2 scales = arch::unpack_pair<Bfloat16>(
            arch::multiply_pairs<Bfloat16>(pair, power_of_two<Bfloat16>(kTopExponent - 127)));
        return {arch::pack_pair<Half>(scales[0], scales[1])};
      } else {
        return {pair};
      }
    }
  };
};

struct E4m3Scales : ByteScales<16, Scalar::kE4m3> {
  static constexpr bool kRelativeToChannel = true;

  struct Record : ByteScales::Record {
    __device__ Float2 scales(const RecordFormat&) const {
      using Raw = RawFloats<Half, 4, 3>;
      return arch::unpack_pair<Half>(arch::multiply_pairs<Half>(
          Raw::from_bytes(bytes, 0, 1), power_of_two<Half>(Raw::kRawExponent)));
    }
  };

  template <class Code, class T>
  struct Dequantizer : PairScaler<Code, T> {
    static constexpr bool kHalf = kScalarOf<T> == Scalar::kFloat16;
    // The multiplier is the scale times this power of two, which takes 448 to the top of T's range.
    static constexpr int kBoost = kHalf ? 7 : 118;
    static constexpr bool kUsesChannelScales = true;  // for the global scale
    static constexpr float kUnit =
        exact_power_of_two(Code::template ToFloat<T>::kRawExponent - kBoost);

    __device__ void start(const PackedWeight&, int /*strip*/) {}

    __device__ GroupTerms<1> terms_of(const Record& record, const RecordFormat&) const {
      using Raw = RawFloats<T, 4, 3>;
      const uint32_t raw = Raw::from_bytes(record.bytes, 0, 1);
      const uint32_t times_128 =
          arch::multiply_pairs<T>(raw, power_of_two<T>(Raw::kRawExponent + 7));
      if constexpr (kHalf) return {times_128};
      return {arch::multiply_pairs<T>(times_128, power_of_two<T>(kBoost - 7))};
    }
  };
};

}  // namespace mixgemm
