// What turns a group's int32 sums into float32 on the integer path.
#pragma once

#include "warp/codes.cuh"
#include "warp/record.cuh"

namespace mixgemm {

// One strip's unpacker and scales.
template <class Config>
class IntegerGroup {
  static constexpr ScaleMode kMode = Config::kMode;
  using Unpacker = IntegerUnpacker<Config::kBits, kMode == ScaleMode::kGroupZero>;

 public:
  Unpacker unpack;

  __device__ void set_group(const Record<kMode>& record, const RecordFormat& format) {
    if (!Config::kGrouped) return;
    const Float2 scales = record.scales(format);
    scales_ = {scales[0] * Unpacker::kUnit, scales[1] * Unpacker::kUnit};
    if constexpr (kMode == ScaleMode::kGroupZero) unpack.set_zero_bytes(record.zero_bytes);
    if constexpr (kMode == ScaleMode::kAffine) {
      const Float2 zeros = record.zeros(format, Config::kBits);
      constexpr float kMiddle = 1 << (Config::kBits - 1);
      shifts_ = {(kMiddle - zeros[0]) / Unpacker::kUnit, (kMiddle - zeros[1]) / Unpacker::kUnit};
      offsets_ = record.offsets(format);
    }
  }

  // sum plus the group's worth of `dot`, for one channel and token. Zeros and offsets enter through
  // `total`, the sum of the token's codes.
  __device__ float add(float sum, int half, int32_t dot, int32_t total, float token_scale) const {
    if constexpr (kMode == ScaleMode::kAffine) {
      const float centred = arch::multiply_add(shifts_[half], total, dot);
      const float value =
          arch::multiply_add(centred, scales_[half], arch::multiply(offsets_[half], total));
      return arch::multiply_add(value, token_scale, sum);
    }
    return arch::multiply_add(dot, arch::multiply(scales_[half], token_scale), sum);
  }

  // The same for an MMA's accumulators.
  __device__ void add(Float4& sums, const Int4& dots, const Int4& totals,
                      const Float2& token_scales) const {
#pragma unroll
    for (int i = 0; i < 4; ++i)
      sums[i] = add(sums[i], i / 2, dots[i], totals[i % 2], token_scales[i % 2]);
  }

 private:
  Float2 scales_ = {Unpacker::kUnit, Unpacker::kUnit};
  Float2 shifts_ = {}, offsets_ = {};
};

inline constexpr uint32_t kFourOnes = 0x01010101;

}  // namespace mixgemm
