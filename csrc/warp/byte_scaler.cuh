// One strip's work with quantized input: codes to MMA operands, and a group's dot products to
// scaled float32.
#pragma once

#include "arch/arithmetic.cuh"
#include "core/tile.h"
#include "warp/atom_codes.cuh"

namespace mixgemm {

inline constexpr uint32_t kFourOnes = 0x01010101;

template <class Config>
class ByteScaler {
  using Scales = typename Config::Scales;
  using Codes = AtomCodes<Config::kBits>;
  // See E4m3Input::mma.
  static constexpr bool kMultipliesHalves = kScalarOf<typename Config::Element> == Scalar::kE4m3 &&
                                            Config::kSpec.family != Family::kWgmma &&
                                            Config::kBits < 8;
  using Unpacker = Select<
      kMultipliesHalves, typename Config::Code::template ToFloat<Half>,
      typename Config::Code::template ToBytes<typename Config::Element, Scales::kHasZeroBytes>>;

 public:
  Unpacker unpack;

  __device__ void set_group(const typename Scales::Record& record, const RecordFormat& format) {
    if constexpr (Config::kGroupScales) {
      const Float2 scales = record.scales(format);
      scales_ = {scales[0] * Unpacker::kUnit, scales[1] * Unpacker::kUnit};
    }
    if constexpr (Scales::kHasZeroBytes && kMultipliesHalves)
      unpack.set_addends(Unpacker::addends_for_bytes(record.zero_bytes));
    else if constexpr (Scales::kHasZeroBytes)
      unpack.set_zero_bytes(record.zero_bytes);
    if constexpr (Scales::kHasOffsets) {
      Float2 zeros = {};
      if constexpr (Scales::Record::kHasZeros) zeros = record.zeros(format, Config::kBits);
      constexpr float kMiddle = 1 << (Config::kBits - 1);
      shifts_ = {(kMiddle - zeros[0]) / Unpacker::kUnit, (kMiddle - zeros[1]) / Unpacker::kUnit};
      offsets_ = record.offsets(format);
    }
  }

  // The A operand of a 32-deep MMA, from the atom's words j and j + 1.
  __device__ auto fragment(const Codes& codes, int j) const {
    if constexpr (kMultipliesHalves)
      return Vector<Word4, 2>{unpack(codes, j), unpack(codes, j + 1)};
    else
      return Word4{unpack(codes, j, 0), unpack(codes, j, 1), unpack(codes, j + 1, 0),
                   unpack(codes, j + 1, 1)};
  }

  // A scaler for the group that this lane of each quad has. The whole warp calls it.
  __device__ ByteScaler of_lane(int lane) const {
    ByteScaler other;
#pragma unroll
    for (int half = 0; half < 2; ++half)
      other.scales_[half] =
          arch::as_float(arch::shuffle(arch::as_bits(scales_[half]), 4 * quad_index() + lane));
    return other;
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
