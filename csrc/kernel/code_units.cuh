// Where core/layout.h puts each code, for the kernels that pack, unpack and expand a weight.
#pragma once

#include "arch/arithmetic.cuh"
#include "core/layout.h"

namespace mixgemm {

// The channel in the lower (0) or upper (1) half of a pair, or -1 for padding.
__device__ inline int channel_of(const PackedWeight& weight, int pair, int half) {
  const int channel = pair + half * weight.pairs();
  return pair < weight.pairs() && channel < weight.n ? channel : -1;
}

// The codes of one pair of channels in one step, from every plane that their width has. `bits` is
// an argument of its own so that a kernel can make it a constant. Indices must be constants too,
// or the planes would leave their registers.
class PairStep {
 public:
  PairStep() = default;
  __device__ PairStep(int bits, CodeType type)
      : bits_(bits), flip_(bits == 8 && type == CodeType::kInt ? 0x80808080 : 0) {}

  __device__ void load(const uint8_t* codes, const PackedWeight& weight, int pair, int step) {
    visit_planes(weight, pair, step, [&]<class T>(T& plane, int64_t at) {
      plane = *reinterpret_cast<const T*>(codes + at);
    });
  }

  __device__ void store(uint8_t* codes, const PackedWeight& weight, int pair, int step) {
    visit_planes(weight, pair, step,
                 [&]<class T>(T& plane, int64_t at) { *reinterpret_cast<T*>(codes + at) = plane; });
  }

  // Word t of the lower (0) or upper (1) channel, with one unsigned code in each byte.
  __device__ uint32_t word(int half, int t) const {
    if (bits_ == 8) return wide_[half][t] ^ flip_;
    const uint32_t twos = two_[t / 2] >> 2 * (t % 2) & kTwoBits, ones = one_ >> t & kOneBit;
    const uint32_t narrow = (twos | ones << (bits_ & 2)) >> 4 * half & kNibble;
    return bits_ < 4 ? narrow : (wide_[0][t] >> 4 * half & kNibble) | narrow << 4;
  }

  // Each word is set once.
  __device__ void set_word(int half, int t, uint32_t bytes) {
    if (bits_ == 8) {
      wide_[half][t] = bytes ^ flip_;
      return;
    }
    const uint32_t narrow = ((bits_ < 4 ? bytes : bytes >> 4) & kNibble) << 4 * half;
    wide_[0][t] |= (bytes & kNibble) << 4 * half;
    two_[t / 2] |= (narrow & kTwoBits) << 2 * (t % 2);
    one_ |= (narrow >> (bits_ & 2) & kOneBit) << t;
  }

  // An octet is eight columns. It alone may vary at run time.
  __device__ uint32_t code(int half, int octet, int column) const {
    const int byte = byte_of_column(column);
    return word(half, byte / 4) >> 8 * byte_of_column(8) * octet >> 8 * (byte % 4) & 0xff;
  }

  // The same as a float. It goes into the last byte of 2^23, since conversions run at half rate.
  __device__ float integer(int half, int octet, int column) const {
    const int byte = byte_of_column(column);
    const uint32_t selector = 0x7650 + byte % 4 + byte_of_column(8) * octet;
    return arch::as_float(arch::look_up_bytes(word(half, byte / 4), 0x4b000000, selector)) -
           0x1p23f;
  }

 private:
  static constexpr uint32_t kNibble = 0x0f0f0f0f;                         // of every byte
  static constexpr uint32_t kTwoBits = 0x33333333, kOneBit = 0x11111111;  // of every nibble

  template <class Visit>
  __device__ void visit_planes(const PackedWeight& weight, unsigned pair, unsigned step,
                               Visit visit) {
    const int64_t atom = pair / kStripPairs * weight.strip_code_bytes() +
                         int64_t{step / kAtomSteps} * atom_bytes(bits_);
    const int64_t unit = atom + unit_offset(pair % kStripPairs, step % kAtomSteps);
    const int64_t narrow = atom + narrow_offset(pair % kStripPairs, step % kAtomSteps);
    if (bits_ >= 4) visit(wide_[0], unit);
    if (bits_ == 8) visit(wide_[1], unit + kAtomPlaneBytes);
    if (bits_ & 2) {
      visit(two_[0], narrow + two_bit_plane_at(bits_));
      visit(two_[1], narrow + two_bit_plane_at(bits_) + kBitPlaneBytes);
    }
    if (bits_ & 1) visit(one_, narrow + one_bit_plane_at(bits_));
  }

  int bits_ = 0;
  uint32_t flip_ = 0;  // An int8 field is the code minus 128.
  Word4 wide_[2] = {};
  uint32_t two_[2] = {}, one_ = 0;
};

inline constexpr int kOctetColumns = 8;

}  // namespace mixgemm
