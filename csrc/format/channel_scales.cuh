// One scale per channel, or none. The epilogue applies it, so the main loop only unpacks.
#pragma once

#include "warp/atom_codes.cuh"

namespace mixgemm {

struct ChannelScales {
  static constexpr int kMinGroupDepth = 0;
  static constexpr bool kHasZeroBytes = false;
  static constexpr bool kHasOffsets = false;
  static constexpr bool kDecodedOncePerQuad = false;
  static constexpr bool kDecodedWithBranches = false;

  static constexpr bool accepts(const PackedWeight& weight) { return weight.group_size == 0; }

  struct Record {};

  template <class Code, class T>
  struct Dequantizer : Code::template ToFloat<T> {
    static constexpr bool kUsesChannelScales = true;

    __device__ void start(const PackedWeight&, int /*strip*/) {}
  };
};

}  // namespace mixgemm
