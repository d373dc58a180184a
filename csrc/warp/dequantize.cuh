// Codes to scaled 16-bit weights, for kernels with too many tokens to scale each group's sums.
#pragma once

#include <cmath>

#include "warp/codes.cuh"
#include "warp/record.cuh"

namespace mixgemm {

// float16 weights are kept clear of its subnormals by a factor, which the epilogue takes back.
template <class T>
inline constexpr bool kNeedsChannelFactor = kScalarOf<T> == Scalar::kFloat16;

// One strip's dequantizer. The zero is subtracted first, exactly, so each weight is rounded once.
// A scale with more bits than T is `Wide`, and applied as the sum of two.
template <class Config, bool Wide = Config::kMode == ScaleMode::kAffine>
class Dequantizer {
  using T = typename Config::Input;
  static constexpr ScaleMode kMode = Config::kMode;
  using Unpacker = FloatUnpacker<T, Config::kBits>;
  static constexpr bool kUnpackerScales =
      kMode == ScaleMode::kGroup && !Wide && kScalarOf<T> == Scalar::kBfloat16;

 public:
  __device__ void start(const PackedWeight& weight, int strip) {
    if constexpr (Config::kGrouped && kNeedsChannelFactor<T>) {
      const Float2 factors = load_channel_scales(weight, strip);
      gain_ = {arch::fast_reciprocal(factors[0]), arch::fast_reciprocal(factors[1])};
    }
  }

  __device__ void set_group(const Record<kMode>& record, const RecordFormat& format) {
    if constexpr (kMode == ScaleMode::kGroupZero) unpack_.set_zero_bytes(record.zero_bytes);
    if constexpr (kMode == ScaleMode::kAffine) {
      set_affine(record, format);
    } else if constexpr (Wide || kNeedsChannelFactor<T>) {
      set_scales(record.scales(format));
    } else if constexpr (kUnpackerScales) {
      unpack_.set_small_scales(record.scale_bits);
    } else {
      high_[0] = arch::permute_bytes(record.scale_bits, 0, 0x1010);
      high_[1] = arch::permute_bytes(record.scale_bits, 0, 0x3232);
    }
  }

  __device__ Word4 operator()(const AtomCodes<Config::kBits>& codes, int j) const {
    Word4 weights = unpack_(codes, j);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if constexpr (Wide)
        weights[i] = arch::multiply_add_pairs<T>(
            weights[i], high_[i % 2],
            arch::multiply_add_pairs<T>(weights[i], low_[i % 2], rest_[i % 2]));
      else if constexpr (Config::kGrouped && !kUnpackerScales)
        weights[i] = arch::multiply_pairs<T>(weights[i], high_[i % 2]);
    }
    return weights;
  }

 private:
  __device__ static uint32_t twice(float value) { return arch::pack_pair<T>(value, value); }

  __device__ void set_scales(const Float2& scales) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const float scale = scales[half] * gain_[half];
      high_[half] = twice(scale);
      if constexpr (Wide) low_[half] = twice(scale - arch::unpack_pair<T>(high_[half])[0]);
    }
  }

  // An offset would lose too much in 16 bits. The code whose weight is nearest zero serves as an
  // integer zero point, and leaves a rest of half a step at most.
  __device__ void set_affine(const Record<kMode>& record, const RecordFormat& format) {
    const Float2 scales = record.scales(format), offsets = record.offsets(format);
    const Float2 zeros = record.zeros(format, Config::kBits);
    set_scales(scales);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const float ideal = offsets[half] == 0
                              ? zeros[half]
                              : zeros[half] - offsets[half] * arch::fast_reciprocal(scales[half]);
      const float zero = rintf(fminf(fmaxf(ideal, Unpacker::kLeastZero), Unpacker::kGreatestZero));
      unpack_.set_zero(half, zero);
      const float rest = arch::multiply_add(zero - zeros[half], scales[half], offsets[half]);
      rest_[half] = twice(rest * (gain_[half] / kUnpackedUnit<T>));
    }
  }

  Unpacker unpack_;
  Float2 gain_ = {1, 1};
  uint32_t high_[2] = {}, low_[2] = {}, rest_[2] = {};
};

// Under bfloat16 activations, all but small bfloat16 scales get a main loop of their own, with a
// wide dequantizer, so that those do not pay for it.
template <class Config>
inline constexpr bool kMayNeedWideScales = kScalarOf<typename Config::Input> == Scalar::kBfloat16 &&
                                           Config::kGrouped && Config::kMode != ScaleMode::kAffine;

template <class Config>
using WideDequantizer =
    Dequantizer<Config, kMayNeedWideScales<Config> || Config::kMode == ScaleMode::kAffine>;

}  // namespace mixgemm
