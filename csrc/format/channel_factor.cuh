// Bringing a group's scales into the range and the precision of the activations' type.
#pragma once

#include "core/layout.h"
#include "warp/lane.cuh"
#include "warp/pairs.cuh"

namespace mixgemm {

// The reciprocal of a quad's two channel_factors. Scales are multiplied by it, which keeps float16
// weights clear of overflow and subnormals, and the epilogue multiplies the factors back in.
template <bool Used>
class ChannelGain {
 public:
  __device__ void load(const PackedWeight& weight, int strip) {
    if constexpr (Used) {
      const Float2 factors = reinterpret_cast<const Float2*>(
          weight.channel_scales)[min(strip, weight.strips() - 1) * kStripPairs + quad_index()];
      gain_ = {arch::fast_reciprocal(factors[0]), arch::fast_reciprocal(factors[1])};
    }
  }

  __device__ float operator[](int half) const { return Used ? gain_[half] : 1; }

  __device__ Float2 times(const Float2& scales) const {
    return Used ? Float2{scales[0] * gain_[0], scales[1] * gain_[1]} : scales;
  }

 private:
  Float2 gain_ = {1, 1};
};

// Two scales with more significant bits than T, each as the sum of a high and a low part.
template <class T>
struct SplitScales {
  uint32_t high, low;

  __device__ explicit SplitScales(const Float2& scales)
      : high(arch::pack_pair<T>(scales[0], scales[1])) {
    const Float2 taken = arch::unpack_pair<T>(high);
    low = arch::pack_pair<T>(scales[0] - taken[0], scales[1] - taken[1]);
  }
};

}  // namespace mixgemm
