// A float16 scale and offset for each 32 or 64 columns, and no zero point: GGUF's Q4_1 and Q5_1.
#pragma once

#include "format/offset_dequantizer.cuh"
#include "format/scales_traits.h"

namespace mixgemm {

struct OffsetScales : ScalesTraits {
  static constexpr RecordFormat kFormat{Scalar::kFloat16, Scalar::kNone, Scalar::kFloat16};

  static constexpr int kMinGroupDepth = kSmallGroupDepth;
  static constexpr int kMaxRecordBytes = kFormat.bytes();
  static constexpr bool kGroupsDivideAtoms = true;
  static constexpr bool kHasOffsets = true;
  static constexpr bool kDecodedOncePerQuad = true;

  static constexpr bool accepts(const PackedWeight& weight) {
    return weight.format == kFormat && (weight.group_size == 32 || weight.group_size == 64);
  }

  struct Record {
    uint32_t scale_bits = 0, offset_bits = 0;

    __device__ void load(const uint8_t* record, const RecordFormat&, int /*step*/) {
      scale_bits = reinterpret_cast<const uint32_t*>(record)[quad_index()];
      offset_bits = reinterpret_cast<const uint32_t*>(record + kFormat.offsets_at())[quad_index()];
    }

    __device__ Float2 scales(const RecordFormat&) const {
      return arch::unpack_pair<Half>(scale_bits);
    }
    __device__ Float2 zeros(const RecordFormat&, int /*bits*/) const { return {0, 0}; }
    __device__ Float2 offsets(const RecordFormat&) const {
      return arch::unpack_pair<Half>(offset_bits);
    }
    static constexpr bool has_only_whole_zeros(const RecordFormat&) { return false; }
  };

  template <class Code, class T>
  using Dequantizer = OffsetDequantizer<Record, Code, T>;
};

}  // namespace mixgemm
