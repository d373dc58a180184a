// A scale for each group of columns, with or without an integer zero point.
#pragma once

#include "format/channel_factor.cuh"
#include "warp/atom_codes.cuh"

namespace mixgemm {

// `Depth` is 128 for groups of whole chunks, or 32 for groups of 32 or 64. `Scale` is Half,
// Bfloat16 or float. `UnderTwo` promises bfloat16 scales under 2 in magnitude, which saves a
// multiplication.
template <int Depth, class Scale, bool Zeros = false, bool UnderTwo = false>
struct GroupScales {
  static_assert(!UnderTwo || (kScalarOf<Scale> == Scalar::kBfloat16 && !Zeros));

  static constexpr int kMinGroupDepth = Depth;
  static constexpr int kMaxRecordBytes = kStripChannels * (sizeof(Scale) + Zeros);
  static constexpr bool kGroupsDivideAtoms = Depth < kChunkDepth;
  static constexpr bool kHasZeroBytes = Zeros;
  static constexpr bool kHasOffsets = false;
  static constexpr bool kDecodedOncePerQuad = false;
  static constexpr bool kDecodedWithBranches = false;

  static constexpr bool accepts(const PackedWeight& weight) {
    const RecordFormat format{kScalarOf<Scale>, Zeros ? Scalar::kUint8 : Scalar::kNone};
    return weight.group_size > 0 && weight.group_size % Depth == 0 && weight.format == format &&
           (!kGroupsDivideAtoms || kAtomDepth % weight.group_size == 0) &&
           (!UnderTwo || weight.small_bfloat16_scales);
  }

  // A quad's pair of channels in one record. Loading keeps the raw bits, so that the warp does not
  // wait for memory until it uses them.
  struct Record {
    Vector<uint32_t, sizeof(Scale) / 2> scale_bits = {};
    uint32_t zero_bytes = 0;

    __device__ void load(const uint8_t* record, const RecordFormat&, int /*step*/) {
      scale_bits = reinterpret_cast<const decltype(scale_bits)*>(record)[quad_index()];
      if constexpr (Zeros)
        zero_bytes = reinterpret_cast<const uint16_t*>(record + kStripChannels *
                                                                    sizeof(Scale))[quad_index()];
    }

    __device__ Float2 scales(const RecordFormat&) const {
      if constexpr (sizeof(Scale) == 4)
        return {arch::as_float(scale_bits[0]), arch::as_float(scale_bits[1])};
      else
        return arch::unpack_pair<Scale>(scale_bits[0]);
    }
  };

  // The zero point is subtracted first, exactly, so each weight is rounded once.
  template <class Code, class T>
  class Dequantizer {
    using Unpacker = typename Code::template ToFloat<T>;
    static constexpr bool kHalf = kScalarOf<T> == Scalar::kFloat16;
    // The scale has more significant bits than T.
    static constexpr bool kSplit =
        sizeof(Scale) == 4 || (!kHalf && kScalarOf<Scale> != kScalarOf<T>);
    static constexpr bool kUnpackerScales = UnderTwo && !kHalf;

   public:
    static constexpr bool kUsesChannelScales = kHalf;
    static constexpr float kUnit = Unpacker::kUnit;

    __device__ void start(const PackedWeight& weight, int strip) { gain_.load(weight, strip); }

    __device__ void set_group(const Record& record, const RecordFormat& format) {
      if constexpr (Zeros) unpack_.set_zero_bytes(record.zero_bytes);
      if constexpr (kUnpackerScales) {
        unpack_.set_scales_under_two(record.scale_bits[0]);
      } else {
        const SplitScales<T> scales(gain_.times(record.scales(format)));
#pragma unroll
        for (int half = 0; half < 2; ++half) {
          high_[half] = broadcast_half(kHalf || kSplit ? scales.high : record.scale_bits[0], half);
          if constexpr (kSplit) low_[half] = broadcast_half(scales.low, half);
        }
      }
    }

    __device__ Word4 operator()(const AtomCodes<Code::kBits>& codes, int j) const {
      Word4 weights = unpack_(codes, j);
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        if constexpr (kSplit)
          weights[i] = arch::multiply_add_pairs<T>(
              weights[i], high_[i % 2], arch::multiply_pairs<T>(weights[i], low_[i % 2]));
        else if constexpr (!kUnpackerScales)
          weights[i] = arch::multiply_pairs<T>(weights[i], high_[i % 2]);
      }
      return weights;
    }

   private:
    Unpacker unpack_;
    ChannelGain<kUsesChannelScales> gain_;
    uint32_t high_[2] = {}, low_[2] = {};
  };
};

}  // namespace mixgemm
