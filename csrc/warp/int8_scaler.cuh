// One strip's work on the integer path: codes to bytes, and a group's int32 dot products to
// float32.
#pragma once

#include "arch/arithmetic.cuh"
#include "warp/atom_codes.cuh"

namespace mixgemm {

inline constexpr uint32_t kFourOnes = 0x01010101;

template <class Config>
class Int8Scaler {
  using Scales = typename Config::Scales;
  using Codes = AtomCodes<Config::kBits>;
  using Unpacker =
      typename Config::Code::template ToBytes<typename Config::Element, Scales::kHasZeroBytes>;

 public:
  Unpacker unpack;

  __device__ void set_group(const typename Scales::Record& record, const RecordFormat& format) {
    if constexpr (Config::kGroupScales) {
      const Float2 scales = record.scales(format);
      scales_ = {scales[0] * Unpacker::kUnit, scales[1] * Unpacker::kUnit};
    }
    if constexpr (Scales::kHasZeroBytes) unpack.set_zero_bytes(record.zero_bytes);
    if constexpr (Scales::kHasOffsets) {
      const Float2 zeros = record.zeros(format, Config::kBits);
      constexpr float kMiddle = 1 << (Config::kBits - 1);
      shifts_ = {(kMiddle - zeros[0]) / Unpacker::kUnit, (kMiddle - zeros[1]) / Unpacker::kUnit};
      offsets_ = record.offsets(format);
    }
  }

  // The A operand of a 32-deep MMA, from the atom's words j and j + 1.
  __device__ Word4 fragment(const Codes& codes, int j) const {
    return {unpack(codes, j, 0), unpack(codes, j, 1), unpack(codes, j + 1, 0),
            unpack(codes, j + 1, 1)};
  }

  // Adds the group's dot products, scaled, to an MMA tile's accumulators. Zero points and offsets
  // enter through `code_sums`, the sums of each token's codes over the group.
  __device__ void add(Float4& accumulators, const typename Config::Input::Accumulators& dots,
                      const Int4& code_sums, const Float2& token_scales) const {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int half = i / 2, token = i % 2;
      if constexpr (Scales::kHasOffsets) {
        const float centred = arch::multiply_add(shifts_[half], code_sums[token], dots[i]);
        const float value = arch::multiply_add(centred, scales_[half],
                                               arch::multiply(offsets_[half], code_sums[token]));
        accumulators[i] = arch::multiply_add(value, token_scales[token], accumulators[i]);
      } else {
        const float scale = Config::Input::kBlockScales
                                ? arch::multiply(scales_[half], token_scales[token])
                                : scales_[half];
        accumulators[i] = arch::multiply_add(dots[i], scale, accumulators[i]);
      }
    }
  }

 private:
  Float2 scales_ = {Unpacker::kUnit, Unpacker::kUnit};
  Float2 shifts_ = {}, offsets_ = {};
};

}  // namespace mixgemm
