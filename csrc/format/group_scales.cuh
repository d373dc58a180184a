// A scale for each group of columns, with or without an integer zero point.
#pragma once

#include "format/ratio_dequantizer.cuh"
#include "format/scales_traits.h"

namespace mixgemm {

// `Depth` is 128 for groups of whole chunks, 32 for groups of 32 or 64, or 16 for any other.
// `Scale` is Half, Bfloat16 or float.
template <int Depth, class Scale, bool Zeros = false>
struct GroupScales : ScalesTraits {
  static constexpr int kMinGroupDepth = Depth;
  static constexpr int kMaxRecordBytes = kStripChannels * (sizeof(Scale) + Zeros);
  static constexpr bool kGroupsDivideAtoms = Depth == kSmallGroupDepth;
  static constexpr bool kHasZeroBytes = Zeros;

  static constexpr bool accepts(const PackedWeight& weight) {
    const RecordFormat format{kScalarOf<Scale>, Zeros ? Scalar::kUint8 : Scalar::kNone};
    return weight.group_size > 0 && weight.group_size % Depth == 0 && weight.format == format &&
           (!kGroupsDivideAtoms || kAtomDepth % weight.group_size == 0);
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

  template <class Code, class T>
  using Dequantizer = DequantizerOfScales<GroupScales, Scale, Code, T>;
};

// bfloat16 scales that are all under 2 in magnitude, for bfloat16 input and integer codes. The
// multiply-add that unpacks a code can apply those, which saves a multiplication.
struct GroupScalesUnderTwo : GroupScales<kChunkDepth, Bfloat16> {
  static constexpr bool kScalesWhileUnpacking = true;

  static constexpr bool accepts(const PackedWeight& weight) {
    return GroupScales::accepts(weight) && weight.small_bfloat16_scales;
  }

  template <class Code, class T>
  struct Dequantizer : Code::template ToFloat<T> {
    static constexpr bool kUsesChannelScales = false;

    __device__ void start(const PackedWeight&, int /*strip*/) {}

    __device__ GroupTerms<1> terms_of(const Record& record, const RecordFormat&) const {
      return {record.scale_bits[0]};
    }

    __device__ void set_terms(const GroupTerms<1>& terms) {
      this->set_scales_under_two(terms.pairs[0]);
    }
  };
};

}  // namespace mixgemm
