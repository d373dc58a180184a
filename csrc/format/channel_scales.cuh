// One scale per channel, or none. The epilogue applies it, so the main loop only unpacks.
#pragma once

#include "format/scales_traits.h"

namespace mixgemm {

struct ChannelScales : ScalesTraits {
  static constexpr int kMinGroupDepth = 0;

  static constexpr bool accepts(const PackedWeight& weight) { return weight.group_size == 0; }

  struct Record {};

  template <class Code, class T>
  struct Dequantizer : Code::template ToFloat<T> {
    static constexpr bool kUsesChannelScales = true;

    __device__ void start(const PackedWeight&, int /*strip*/) {}
  };
};

}  // namespace mixgemm
