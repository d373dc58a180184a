// A float32 scale for each block of channels and columns, as FP8 models have for 128 x 128.
#pragma once

#include "format/group_scales.cuh"

namespace mixgemm {

struct BlockScales : ScalesTraits {
  static constexpr int kMinGroupDepth = kChunkDepth;
  static constexpr int kMaxRecordBytes = kBlockRecordBytes;

  static constexpr bool accepts(const PackedWeight& weight) {
    return weight.format.kind == RecordKind::kBlock;
  }

  // Every quad reads the same two scales: that of the strip's lower channels, and of its upper
  // ones.
  struct Record : GroupScales<kChunkDepth, float>::Record {
    __device__ void load(const uint8_t* record, const RecordFormat&, int /*step*/) {
      scale_bits = *reinterpret_cast<const decltype(scale_bits)*>(record);
    }
  };

  template <class Code, class T>
  using Dequantizer = ScalingDequantizer<BlockScales, float, Code, T>;
};

}  // namespace mixgemm
