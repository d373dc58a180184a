// GGUF's K-quants: a small integer for each group, times a float16 for each 256 columns. Some have
// offsets of the same kind, and no zero point.
#pragma once

#include "format/offset_dequantizer.cuh"
#include "format/ratio_dequantizer.cuh"
#include "format/scales_traits.h"

namespace mixgemm {

template <int Depth, int ScaleBits, int OffsetBits>
struct TwoLevelScales : ScalesTraits {
  static constexpr RecordFormat kFormat = RecordFormat::two_level(Depth, ScaleBits, OffsetBits);

  static constexpr int kMinGroupDepth = Depth;
  static constexpr int kMaxRecordBytes = kFormat.bytes();
  static constexpr bool kHasSubGroups = true;
  static constexpr bool kHasOffsets = OffsetBits > 0;

  static constexpr bool accepts(const PackedWeight& weight) { return weight.format == kFormat; }

  class Record {
   public:
    static constexpr bool kHasZeros = false, kHasOffsets = OffsetBits > 0;

    __device__ void load(const uint8_t* record, const RecordFormat&, int step) {
      const int group =
          static_cast<uint32_t>(step) % (kSuperGroupDepth / kStepDepth) / (Depth / kStepDepth);
      const auto* words = reinterpret_cast<const uint32_t*>(record);
      const uint32_t* entry = words + group * (kStripPairs * kEntryBits / 32) + first_bit() / 32;
      entry_ = {entry[0], kStraddles ? entry[1] : 0};
      super_scales_ = words[kFormat.super_scales_at() / 4 + quad_index()];
      if constexpr (kHasOffsets)
        super_offsets_ = words[kFormat.super_offsets_at() / 4 + quad_index()];
    }

    __device__ Float2 scales(const RecordFormat&) const {
      return times<ScaleBits>(super_scales_, 0);
    }
    __device__ Float2 offsets(const RecordFormat&) const {
      return times<OffsetBits>(super_offsets_, 2 * ScaleBits);
    }

   private:
    static constexpr int kEntryBits = 2 * (ScaleBits + OffsetBits);  // of a pair in one group
    static constexpr bool kStraddles = 32 % kEntryBits != 0;

    __device__ static int first_bit() { return quad_index() * kEntryBits; }

    // The pair's two fields from bit `at` on, which are signed unless there are offsets. Each
    // product is exact in float32.
    template <int Bits>
    __device__ Float2 times(uint32_t super_pair, int at) const {
      const uint32_t entry = (uint64_t{entry_[1]} << 32 | entry_[0]) >> first_bit() % 32;
      Float2 values = arch::unpack_pair<Half>(super_pair);
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const int first = at + half * Bits;
        values[half] *= kHasOffsets ? static_cast<int>(entry >> first & ((1 << Bits) - 1))
                                    : static_cast<int>(entry << (32 - Bits - first)) >> (32 - Bits);
      }
      return values;
    }

    Vector<uint32_t, 2> entry_ = {};
    uint32_t super_scales_ = 0, super_offsets_ = 0;
  };

  template <class Code, class T>
  using Dequantizer = Select<kHasOffsets, OffsetDequantizer<Record, float, Code, T>,
                             DequantizerOfScales<TwoLevelScales, float, Code, T>>;
};

}  // namespace mixgemm
