// Where core/layout.h puts each code, for the kernels that pack, unpack and expand a weight.
#pragma once

#include "core/layout.h"

namespace mixgemm {

// The channel in the lower (0) or upper (1) half of a pair, or -1 for padding.
__device__ inline int channel_of(const PackedWeight& weight, int pair, int half) {
  const int channel = pair + half * weight.pairs();
  return pair < weight.pairs() && channel < weight.n ? channel : -1;
}

// The codes of one pair of channels in one step: one 16-byte unit for int4, two for int8.
template <int Bits>
class PairStep {
 public:
  __device__ static PairStep load(const uint8_t* codes, const PackedWeight& weight, int pair,
                                  int step) {
    PairStep result;
    for (int plane = 0; plane < kPlanes; ++plane)
      result.units_[plane] =
          *reinterpret_cast<const Word4*>(codes + offset(weight, pair, step, plane));
    return result;
  }

  __device__ void store(uint8_t* codes, const PackedWeight& weight, int pair, int step) const {
    for (int plane = 0; plane < kPlanes; ++plane)
      *reinterpret_cast<Word4*>(codes + offset(weight, pair, step, plane)) = units_[plane];
  }

  // The unsigned code of the lower (0) or upper (1) channel. An octet is eight columns. Only
  // `octet` may vary at run time, or the units would leave their registers.
  __device__ unsigned get(int half, int octet, int column) const {
    const uint32_t word = units_[half % kPlanes][byte_of_column(column) / 4] >> kOctetShift * octet;
    return (word >> shift(half, column) & ((1 << Bits) - 1)) ^ kFlip;
  }

  // Each code is set once.
  __device__ void set(int half, int octet, int column, unsigned code) {
    units_[half % kPlanes][byte_of_column(column) / 4] |=
        (code ^ kFlip) << (shift(half, column) + kOctetShift * octet);
  }

 private:
  static constexpr int kPlanes = atom_bytes(Bits) / kAtomPlaneBytes;
  static constexpr unsigned kFlip = Bits == 8 ? 0x80 : 0;  // An int8 field is the code minus 128.
  static constexpr int kOctetShift = 8 * byte_of_column(8);

  static constexpr int shift(int half, int column) {
    return 8 * (byte_of_column(column) % 4) + Bits * (half / kPlanes);
  }

  static constexpr int64_t offset(const PackedWeight& weight, unsigned pair, unsigned step,
                                  int plane) {
    return pair / kStripPairs * weight.strip_code_bytes() +
           int64_t{step / kAtomSteps} * atom_bytes(Bits) + plane * kAtomPlaneBytes +
           unit_offset(pair % kStripPairs, step % kAtomSteps);
  }

  Word4 units_[kPlanes] = {};
};

inline constexpr int kOctetColumns = 8;

}  // namespace mixgemm
