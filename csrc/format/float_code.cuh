// Floating-point codes: E2M1, the FP4 of MXFP4 and NVFP4, and E4M3, which is FP8.
#pragma once

#include "warp/atom_codes.cuh"
#include "warp/pairs.cuh"

namespace mixgemm {

// Moves a code's sign, exponent and mantissa to their places in T, and leaves the exponent's bias
// alone. That gives value / 2^kRawExponent exactly, for the code's subnormals too.
template <class T, int ExponentBits, int MantissaBits>
struct RawFloats {
  static constexpr bool kHalf = kScalarOf<T> == Scalar::kFloat16;
  static constexpr int kBits = 1 + ExponentBits + MantissaBits;
  static constexpr int kRawExponent = (kHalf ? 15 : 127) - ((1 << (ExponentBits - 1)) - 1);
  static constexpr int kShift = (kHalf ? 10 : 7) - MantissaBits;
  static constexpr uint32_t kMask = kSignBits | (0x00010001u * ((1 << (kBits - 1)) - 1) << kShift);

  // Two of the word's bytes, which `first` and `second` number. Extending their signs puts a copy
  // of each where T has it.
  __device__ static uint32_t from_bytes(uint32_t word, int first, int second) {
    return arch::extend_bytes(word, first, second) << kShift & kMask;
  }

  // Nibble i of both halves of the word gives pair i. T has its sign further from the other three
  // bits than a code has, so two shifted copies are merged. One merge serves two nibbles, which are
  // chosen so that their fields do not collide.
  __device__ static Word4 from_nibbles(uint32_t word) {
    constexpr int kApart = kHalf ? 2 : 1;
    constexpr uint32_t kMagnitudes = kMask & ~kSignBits;
    Word4 pairs;
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const int upper = i ? 3 : kApart, shift = kShift - 4 * upper;
      const uint32_t merged =
          arch::select_bits(shift < 0 ? word >> -shift : word << shift, word << (12 - 4 * upper),
                            kMagnitudes | kMagnitudes >> 4 * kApart);
      pairs[upper] = merged & kMask;
      pairs[upper - kApart] = merged << 4 * kApart & kMask;
    }
    return pairs;
  }
};

template <class T, int ExponentBits, int MantissaBits>
class FloatCodeToFloat {
  using Raw = RawFloats<T, ExponentBits, MantissaBits>;
  using Codes = AtomCodes<Raw::kBits>;

 public:
  // Raw float16 values serve as they are. Raw bfloat16 ones are so small that their products would
  // underflow float32, so they are always multiplied: by a constant, or by their boosted scale.
  static constexpr float kUnit = Raw::kHalf ? exact_power_of_two(Raw::kRawExponent) : 1;
  static constexpr bool kNeedsChannelFactor = true;
  static constexpr float kScaleBoost = Raw::kHalf ? 1 : 0x1p111f;  // on scales up to 2^15
  static constexpr float kScaledUnit = exact_power_of_two(Raw::kRawExponent) / kScaleBoost;
  static constexpr int kRawExponent = Raw::kRawExponent;

  // The A operand of the atom's MMA number j, before a multiplication by its scale.
  __device__ Word4 for_scaling(const Codes& codes, int j) const {
    if constexpr (Codes::kNibbles) {
      return Raw::from_nibbles(codes.word(j, 0));
    } else {
      const uint32_t lower = codes.word(j, 0), upper = codes.word(j, 1);
      return {Raw::from_bytes(lower, 0, 2), Raw::from_bytes(upper, 0, 2),
              Raw::from_bytes(lower, 1, 3), Raw::from_bytes(upper, 1, 3)};
    }
  }

  __device__ Word4 operator()(const Codes& codes, int j) const {
    Word4 fragment = for_scaling(codes, j);
    if constexpr (!Raw::kHalf) {
#pragma unroll
      for (int i = 0; i < 4; ++i)
        fragment[i] = arch::multiply_pairs<T>(fragment[i], power_of_two<T>(kRawExponent));
    }
    return fragment;
  }
};

// Gives value / kUnit as E4m3, exactly. E2M1's fields move to their places and keep their bias.
template <int Bits>
struct FloatCodeToE4m3 {
  static constexpr float kUnit = Bits == 4 ? 0x1p6f : 1;

  // Four columns of the lower or the upper channel.
  __device__ uint32_t operator()(const AtomCodes<Bits>& codes, int j, int half) const {
    constexpr uint32_t kMagnitudes = 0x1c1c1c1c;  // two bits of exponent and one of mantissa
    const uint32_t word = codes.word(j, half);
    if constexpr (Bits == 8) return word;
    const uint32_t on_top = half ? word : word << 4;
    return (on_top & kByteSigns) | ((half ? word >> 2 : word << 2) & kMagnitudes);
  }
};

template <int ExponentBits, int MantissaBits>
struct FloatCode {
  static constexpr int kBits = 1 + ExponentBits + MantissaBits;
  static constexpr CodeType kType = kBits == 4 ? CodeType::kE2m1 : CodeType::kE4m3;

  template <class T>
  using ToFloat = FloatCodeToFloat<T, ExponentBits, MantissaBits>;

  template <class Element, bool HasZeros>
  using ToBytes = FloatCodeToE4m3<kBits>;
};

}  // namespace mixgemm
