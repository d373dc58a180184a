// A scale for each group, and either an offset or a fractional zero point of the same type. GGUF's
// Q4_1 and Q5_1 have offsets, and HQQ has such zero points.
#pragma once

#include "format/offset_dequantizer.cuh"
#include "format/scales_traits.h"

namespace mixgemm {

// `Depth` is 128 for groups of whole chunks, or 32 for groups of 32 or 64.
template <int Depth, class Scale, bool Zeros>
struct OffsetScales : ScalesTraits {
  static constexpr Scalar kType = kScalarOf<Scale>;
  static constexpr RecordFormat kFormat{kType, Zeros ? kType : Scalar::kNone,
                                        Zeros ? Scalar::kNone : kType};

  static constexpr int kMinGroupDepth = Depth;
  static constexpr int kMaxRecordBytes = kFormat.bytes();
  static constexpr bool kGroupsDivideAtoms = Depth == kSmallGroupDepth;
  static constexpr bool kHasOffsets = true;

  static constexpr bool accepts(const PackedWeight& weight) {
    return weight.format == kFormat && weight.group_size > 0 && weight.group_size % Depth == 0 &&
           (!kGroupsDivideAtoms || kAtomDepth % weight.group_size == 0);
  }

  class Record {
   public:
    static constexpr bool kHasZeros = Zeros, kHasOffsets = !Zeros;

    __device__ void load(const uint8_t* record, const RecordFormat&, int /*step*/) {
      const auto* pairs = reinterpret_cast<const Bits*>(record) + quad_index();
      scales_ = pairs[0], second_plane_ = pairs[kStripPairs];
    }

    __device__ Float2 scales(const RecordFormat&) const { return floats(scales_); }
    __device__ Float2 zeros(const RecordFormat&, int /*bits*/) const {
      return floats(second_plane_);
    }
    __device__ Float2 offsets(const RecordFormat&) const { return floats(second_plane_); }

   private:
    using Bits = Vector<uint32_t, sizeof(Scale) / 2>;

    __device__ static Float2 floats(const Bits& bits) {
      if constexpr (sizeof(Scale) == 4)
        return {arch::as_float(bits[0]), arch::as_float(bits[1])};
      else
        return arch::unpack_pair<Scale>(bits[0]);
    }

    Bits scales_ = {}, second_plane_ = {};
  };

  template <class Code, class T>
  using Dequantizer = OffsetDequantizer<Record, Scale, Code, T>;
};

}  // namespace mixgemm
