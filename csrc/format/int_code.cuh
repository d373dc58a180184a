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

  __device__ IntToFloat() { set_zero_bytes(0x0101 * kMiddle); }

  // The lower channel's zero point in byte 0, and the upper one's in byte 1.
  __device__ void set_zero_bytes(uint32_t zeros) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const uint32_t zero = arch::permute_bytes(zeros, 0, half ? 0x4141 : 0x4040);
      if constexpr (!kHalf)
        addends_[half] = arch::multiply_pairs<T>(zero, kSignBits | power_of_two<T>(127));
      else if (is_high_nibble(half))
        addends_[half] = 16 * zero + (kSignBits | power_of_two<T>(6));
      else
        addends_[half] = zero + (kSignBits | power_of_two<T>(10));
    }
  }

  // What set_addends takes for whole-number zero points of the lower and the upper channel.
  __device__ static uint32_t addends_for(const Float2& zeros) {
    constexpr float kLower = kHalf ? 1024 : 0, kUpper = kHalf && kNibbles ? 64 : kLower;
    return arch::pack_pair<T>((zeros[0] + kLower) / -kUnit, (zeros[1] + kUpper) / -kUnit);
  }

  __device__ void set_addends(uint32_t pair) {
    addends_[0] = broadcast_half(pair, 0), addends_[1] = broadcast_half(pair, 1);
  }

  // For bfloat16 and the middle zero point, the same multiply-add can apply a scale under 2. Both
  // of its terms stay exact, so the weight is still rounded only once.
  __device__ void set_scales_under_two(uint32_t scales) {
    static_assert(!kHalf);
    constexpr uint32_t kMinusMiddle = kSignBits | power_of_two<T>(Bits - 1 - 6);  // over kUnit
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const uint32_t scale = broadcast_half(scales, half);
      gains_[half] = arch::multiply_pairs<T>(scale, gain(half));
      addends_[half] = arch::multiply_pairs<T>(scale, kMinusMiddle);
    }
  }

  // The A operand of the atom's MMA number j.
  __device__ Word4 operator()(const AtomCodes<Bits>& codes, int j) const {
    constexpr uint32_t kSignedToUnsigned = Bits == 8 ? 0x00800080 : 0;
    constexpr uint32_t kFlip = (kHalf ? power_of_two<T>(10) : 0) | kSignedToUnsigned;
    Word4 fragment;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int half = i % 2;
      const uint32_t word = codes.word(j, half) >> 8 * (i / 2);
      const uint32_t mask = !kNibbles ? kEvenBytes : half ? kEvenHighNibbles : kEvenLowNibbles;
      fragment[i] = arch::multiply_add_pairs<T>(arch::mask_and_flip(word, mask, kFlip),
                                                gains_[half], addends_[half]);
    }
    return fragment;
  }

  __device__ Word4 for_scaling(const AtomCodes<Bits>& codes, int j) const {
    return (*this)(codes, j);
  }

 private:
  static constexpr bool is_high_nibble(int half) { return kNibbles && half == 1; }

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
template <int Bits>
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
    const uint32_t bytes = codes.word(j, half) >> 4 * half & kLowNibbles;
    const uint32_t below = (kByteSigns + zeros_[half]) - bytes;
    const uint32_t above = (kByteSigns - zeros_[half]) + bytes;
    const uint32_t is_below = arch::byte_sign_masks(below);
    return (below & is_below) | (above & ~is_below & ~kByteSigns);
  }

 private:
  static constexpr uint32_t kMiddle = 0x01010101u << (Bits - 1);

  uint32_t zeros_[2] = {kMiddle, kMiddle};
};

template <int Bits>
struct Int {
  static constexpr int kBits = Bits;
  static constexpr CodeType kType = CodeType::kInt;

  template <class T>
  using ToFloat = IntToFloat<T, Bits>;

  template <class Element, bool HasZeros>
  using ToBytes =
      Select<kScalarOf<Element> == Scalar::kE4m3, IntToE4m3<Bits>, IntToInt8<Bits, HasZeros>>;
};

}  // namespace mixgemm
