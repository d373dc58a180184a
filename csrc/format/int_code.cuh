// Unsigned integer codes, from which a zero point is subtracted.
#pragma once

#include "arch/arithmetic.cuh"
#include "warp/atom_codes.cuh"
#include "warp/pairs.cuh"

namespace mixgemm {

// Gives (code - zero) / kUnit as Half or Bfloat16, exactly, with one mask and one multiply-add for
// each pair of codes.
//
// A float16 takes the code in the low mantissa bits of 1024, whose last place is worth one.
// bfloat16's mantissa is one bit too short for that. But its subnormals and first binade count
// evenly from 0 to 255, so a bare byte is already a number, which only needs scaling up.
template <class T, int Bits>
class IntToFloat {
  static constexpr bool kHalf = kScalarOf<T> == Scalar::kFloat16;
  static constexpr bool kNibbles = AtomCodes<Bits>::kNibbles;
  static constexpr int kMiddle = 1 << (Bits - 1);

 public:
  static constexpr float kUnit = kHalf ? 1 : 64;
  static constexpr bool kNeedsChannelFactor = kHalf;
  static constexpr float kScaleBoost = 1, kScaledUnit = kUnit;
  // The zero points that keep code - zero exact in bfloat16's eight significant bits.
  static constexpr float kMinZero = (1 << Bits) - 256, kMaxZero = 255;

  static constexpr uint32_t kMiddleBytes = 0x0101 * kMiddle;

  __device__ IntToFloat() { set_addends(addends_for({-kMiddle / kUnit, -kMiddle / kUnit})); }

  // What set_addends takes for the lower channel's zero point in byte 0 and the upper one's in 1.
  __device__ static uint32_t addends_for_bytes(uint32_t zeros) {
    if constexpr (!kHalf)
      return arch::multiply_pairs<T>(arch::permute_bytes(zeros, 0, 0x4140),
                                     kSignBits | power_of_two<T>(127));
    constexpr uint32_t kBases = kSignBits | side_by_side<T>(10, kNibbles ? 6 : 10);
    return arch::permute_bytes(zeros, kNibbles ? zeros << 4 : zeros, 0x2520) + kBases;
  }

  // The same for whole-number zero points that are given as -zero / kUnit.
  __device__ static uint32_t addends_for(const Float2& negated_zeros) {
    if constexpr (!kHalf) return arch::pack_pair<T>(negated_zeros[0], negated_zeros[1]);
    return arch::pack_pair<T>(negated_zeros[0] - 1024, negated_zeros[1] - (kNibbles ? 64 : 1024));
  }

  __device__ void set_addends(uint32_t pair) {
    addends_[0] = arch::broadcast_half(pair, 0), addends_[1] = arch::broadcast_half(pair, 1);
  }

  // For bfloat16: the gains and the addends that give (code - zero) * multiplier / 2^133. The
  // multipliers must be short enough for their products with the zero points to be exact.
  __device__ static GroupTerms<2> terms_for(uint32_t multipliers, uint32_t zero_bytes) {
    static_assert(!kHalf && Bits < 8);
    const uint32_t zeros = arch::permute_bytes(zero_bytes, kSignBits, 0x5150);
    return {kNibbles ? arch::multiply_pairs<T>(multipliers, side_by_side<T>(0, -4)) : multipliers,
            arch::multiply_pairs<T>(multipliers, zeros)};
  }

  __device__ void set_gains(uint32_t pair) {
    gains_[0] = arch::broadcast_half(pair, 0), gains_[1] = arch::broadcast_half(pair, 1);
  }

  // For bfloat16 and the middle zero point, the same multiply-add can apply a scale under 2. Both
  // of its terms stay exact, so the weight is still rounded only once.
  __device__ void set_scales_under_two(uint32_t scales) {
    static_assert(!kHalf);
    constexpr uint32_t kMinusMiddle = kSignBits | power_of_two<T>(Bits - 1 - 6);  // over kUnit
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const uint32_t scale = arch::broadcast_half(scales, half);
      gains_[half] = arch::multiply_pairs<T>(scale, gain(half));
      addends_[half] = arch::multiply_pairs<T>(scale, kMinusMiddle);
    }
  }

  // The A operand of the atom's MMA number j.
  __device__ Word4 operator()(const AtomCodes<Bits>& codes, int j) const {
    Word4 fragment;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int half = i % 2;
      fragment[i] = arch::multiply_add_pairs<T>(raw_pair(codes.word(j, half), half, i / 2),
                                                gains_[half], addends_[half]);
    }
    return fragment;
  }

  __device__ Word4 for_scaling(const AtomCodes<Bits>& codes, int j) const {
    return (*this)(codes, j);
  }

 private:
  static constexpr bool is_high_nibble(int half) { return kNibbles && half == 1; }

  // The codes in a word's even or odd bytes, each in the low bits of a T.
  __device__ static uint32_t raw_pair(uint32_t word, int half, int odd) {
    constexpr uint32_t kExponents = kHalf ? power_of_two<T>(10) : 0;
    constexpr uint32_t kSignedToUnsigned = Bits == 8 ? 0x00800080 : 0;
    if (!kNibbles && Bits < 8 && odd) return arch::permute_bytes(word, kExponents, 0x5351);
    const uint32_t mask = !kNibbles ? kEvenBytes : half ? kEvenHighNibbles : kEvenLowNibbles;
    return arch::mask_and_flip(word >> 8 * odd, mask, kExponents | kSignedToUnsigned);
  }

  // A high nibble is left in place, where it counts 16 times too much.
  static constexpr uint32_t gain(int half) {
    return power_of_two<T>((kHalf ? 0 : 127) - (is_high_nibble(half) ? 4 : 0));
  }

  uint32_t gains_[2] = {gain(0), gain(1)};
  uint32_t addends_[2];
};

// Gives (code - zero) / kUnit as signed bytes. Without `HasZeros`, the zero point is the middle.
template <int Bits, bool HasZeros>
class IntToInt8 {
  static_assert(Bits < 8 || !HasZeros, "an 8-bit code minus its zero point needs nine bits");
  // A nibble at the top of its byte needs no sign extension.
  static constexpr bool kTopAligned = Bits == 4 && !HasZeros;

 public:
  static constexpr float kUnit = kTopAligned ? 1.0f / 16 : 1.0f;

  __device__ void set_zero_bytes(uint32_t zeros) {
    bias_[0] = kByteSigns - arch::permute_bytes(zeros, 0, 0x0000);
    bias_[1] = kByteSigns - arch::permute_bytes(zeros, 0, 0x1111);
  }

  // Four columns of the lower or the upper channel.
  __device__ uint32_t operator()(const AtomCodes<Bits>& codes, int j, int half) const {
    const uint32_t word = codes.word(j, half);
    if constexpr (Bits == 8) return word;
    if constexpr (kTopAligned)
      return arch::mask_and_flip(half ? word : word << 4, ~kLowNibbles, kByteSigns);
    const uint32_t bytes = AtomCodes<Bits>::kNibbles ? word >> 4 * half & kLowNibbles : word;
    return (bytes + bias_[half]) ^ kByteSigns;  // Around 128, no byte borrows from its neighbour.
  }

 private:
  static constexpr uint32_t kMiddleBias = kByteSigns - (0x01010101u << (Bits - 1));

  uint32_t bias_[2] = {kMiddleBias, kMiddleBias};
};

// Gives (code - zero) / kUnit as E4m3, exactly. E4m3's subnormals and first binade count evenly
// from 0 to 15, so the difference only has to be written as a sign and a magnitude.
template <int Bits, bool HasZeros>
class IntToE4m3 {
  static_assert(Bits <= 4, "E4m3 has four significant bits");

 public:
  static constexpr float kUnit = 0x1p9f;

  __device__ void set_zero_bytes(uint32_t zeros) {
    zeros_[0] = arch::permute_bytes(zeros, 0, 0x0000);
    zeros_[1] = arch::permute_bytes(zeros, 0, 0x1111);
  }

  // Both differences are taken around 128, where no byte borrows from its neighbour. The one that
  // reaches 128 holds the magnitude, and for a code below its zero point the sign too.
  __device__ uint32_t operator()(const AtomCodes<Bits>& codes, int j, int half) const {
    if constexpr (Bits == 4 && !HasZeros) return around_eight(codes.word(j, half), half);
    const uint32_t bytes = codes.word(j, half) >> 4 * half & kLowNibbles;
    const uint32_t below = (kByteSigns + zeros_[half]) - bytes;
    const uint32_t above = (kByteSigns - zeros_[half]) + bytes;
    const uint32_t is_below = arch::byte_sign_masks(below);
    return (below & is_below) | (above & ~is_below & ~kByteSigns);
  }

 private:
  static constexpr uint32_t kMiddle = 0x01010101u << (Bits - 1);

  // With a zero point of 8, a code's top bit is the opposite of its sign. So all eight nibbles are
  // negated at once, where they must be, and both channels share that work.
  __device__ static uint32_t around_eight(uint32_t word, int half) {
    constexpr uint32_t kTopBits = 0x88888888;
    const uint32_t signs = arch::mask_and_flip(word, kTopBits, kTopBits), ones = signs >> 3;
    const uint32_t magnitudes = arch::mask_and_flip(word, ~kTopBits, signs - ones) + ones;
    return half ? arch::select_bits(magnitudes >> 4, signs, kLowNibbles)
                : arch::select_bits(magnitudes, signs << 4, kLowNibbles);
  }

  uint32_t zeros_[2] = {kMiddle, kMiddle};
};

template <int Bits>
struct Int {
  static constexpr int kBits = Bits;
  static constexpr CodeType kType = CodeType::kInt;

  template <class T>
  using ToFloat = IntToFloat<T, Bits>;

  template <class Element, bool HasZeros>
  using ToBytes = Select<kScalarOf<Element> == Scalar::kE4m3, IntToE4m3<Bits, HasZeros>,
                         IntToInt8<Bits, HasZeros>>;
};

}  // namespace mixgemm
