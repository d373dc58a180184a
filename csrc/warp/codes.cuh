// A lane's share of an atom, and turning it into MMA operands.
#pragma once

#include "arch/arithmetic.cuh"
#include "arch/half.cuh"
#include "arch/memory.cuh"
#include "core/layout.h"
#include "warp/lane.cuh"

namespace mixgemm {

// Four words for each plane of the atom; word j feeds the atom's MMA number j. There are two ways
// to share an atom out, and the activations must be read to match.
template <int Bits>
struct AtomCodes {
  static constexpr int kPlanes = Bits / 4;

  Word4 planes[kPlanes];

  // From global memory: lane t of a quad takes all of step t, so each MMA draws on all four steps.
  // `unit` is the atom plus lane_offset().
  __device__ static AtomCodes by_units(const uint8_t* unit) {
    AtomCodes codes;
#pragma unroll
    for (int p = 0; p < kPlanes; ++p)
      codes.planes[p] = arch::load_streaming(unit + p * kAtomPlaneBytes);
    return codes;
  }

  __device__ static int lane_offset() { return unit_offset(quad_index(), lane_in_quad()); }

  // From shared memory: MMA j is step j.
  __device__ static AtomCodes by_steps(const uint8_t* atom) {
    const int line = lane_index() % 8, matrix = lane_index() / 8;
    AtomCodes codes;
#pragma unroll
    for (int load = 0; load < kPlanes; ++load) {
      // The planes alternate, so that int8 codes arrive as an integer MMA takes them.
      const Word4 words = arch::load_matrices(atom + matrix % kPlanes * kAtomPlaneBytes +
                                              unit_offset(line, 2 * load + matrix / kPlanes));
#pragma unroll
      for (int i = 0; i < 4; ++i) codes.planes[i % kPlanes][2 * load + i / kPlanes] = words[i];
    }
    return codes;
  }
};

// Gives code - zero, exactly, as 16-bit floats. A code is dropped into the low mantissa bits of a
// power of two whose last place is worth one, and that power plus the zero is subtracted.
template <class T, int Bits, bool HasZeros>
class FloatUnpacker {
 public:
  // The zeros that keep code - zero exact in bfloat16's eight bits.
  static constexpr float kLeastZero = Bits == 4 ? -112 : 0;
  static constexpr float kGreatestZero = Bits == 4 ? 127 : 255;

  __device__ FloatUnpacker() { set_zero_bytes(0x0101 << (Bits - 1)); }

  // The lower channel's zero, then the upper one's.
  __device__ void set_zero_bytes(uint32_t zeros) {
    const uint32_t lower = arch::permute_bytes(zeros, 0, 0x4040);
    const uint32_t upper = arch::permute_bytes(zeros, 0, 0x4141);
    if constexpr (kSignedBytes) {
      bias_[0] = signed_bytes(lower ^ kByteSigns);
      bias_[1] = signed_bytes(upper ^ kByteSigns);
    } else {
      bias_[0] = lower + kMagic;
      bias_[1] = kHighNibbles ? 16 * upper + 0x54005400 : upper + kMagic;
    }
  }

  __device__ void set_zero(int half, float zero) {
    const float base = kSignedBytes ? -128 : !kHalf ? 128 : kHighNibbles && half ? 64 : 1024;
    bias_[half] = arch::pack_pair<T>(base + zero, base + zero);
  }

  __device__ Word4 operator()(const AtomCodes<Bits>& codes, int j) const {
    Word4 fragment;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int half = i % 2;
      const uint32_t word = codes.planes[Bits == 8 ? half : 0][j] >> 8 * (i / 2);
      uint32_t biased;
      if constexpr (kSignedBytes)
        biased = signed_bytes(word);
      else if constexpr (Bits == 8)
        biased = arch::mask_and_flip(word, 0x00ff00ff, kMagic | kByteSigns);
      else if (kHighNibbles && half)  // under 64.0, bit 4 is worth one: no shift
        biased = arch::mask_and_flip(word, 0x00f000f0, 0x54005400);
      else
        biased = arch::mask_and_flip(word >> 4 * half, 0x000f000f, kMagic);
      fragment[i] =
          kSignedBytes && !HasZeros ? biased : arch::subtract_pairs<T>(biased, bias_[half]);
    }
    return fragment;
  }

 private:
  static constexpr bool kHalf = kScalarOf<T> == Scalar::kFloat16;
  static constexpr bool kHighNibbles = kHalf && Bits == 4;
  static constexpr bool kSignedBytes = !kHalf && Bits == 8;
  static constexpr uint32_t kMagic = kHalf ? 0x64006400 : 0x43004300;  // 1024 and 128
  static constexpr uint32_t kByteSigns = 0x00800080;

  // bfloat16 has room for seven bits: (128 + those) - (128 or 256, by the sign bit).
  __device__ static uint32_t signed_bytes(uint32_t word) {
    return arch::subtract_pairs<T>(arch::mask_and_flip(word, 0x007f007f, kMagic),
                                   arch::mask_and_flip(word, kByteSigns, kMagic));
  }

  uint32_t bias_[2];
};

// Gives (code - zero) / kUnit as signed bytes. Only int4 leaves room for a zero of its own.
template <int Bits, bool HasZeros>
class IntegerUnpacker {
  static_assert(Bits == 4 || !HasZeros, "an int8 code minus its zero needs nine bits");

 public:
  // A nibble at the top of its byte needs no sign extension.
  static constexpr float kUnit = Bits == 4 && !HasZeros ? 1.0f / 16 : 1.0f;

  __device__ void set_zero_bytes(uint32_t zeros) {
    bias_[0] = kSigns - arch::permute_bytes(zeros, 0, 0x0000);
    bias_[1] = kSigns - arch::permute_bytes(zeros, 0, 0x1111);
  }

  __device__ uint32_t operator()(const AtomCodes<Bits>& codes, int j, int half) const {
    const uint32_t word = codes.planes[Bits == 8 ? half : 0][j];
    if constexpr (Bits == 8) return word;
    // Around 128, no byte borrows from its neighbour.
    if constexpr (HasZeros) return ((word >> 4 * half & 0x0f0f0f0f) + bias_[half]) ^ kSigns;
    return arch::mask_and_flip(half ? word : word << 4, 0xf0f0f0f0, kSigns);
  }

  // The operand of a 32-deep MMA.
  __device__ Word4 pair_of_steps(const AtomCodes<Bits>& codes, int j) const {
    return {(*this)(codes, j, 0), (*this)(codes, j, 1), (*this)(codes, j + 1, 0),
            (*this)(codes, j + 1, 1)};
  }

 private:
  static constexpr uint32_t kSigns = 0x80808080;

  uint32_t bias_[2] = {};
};

}  // namespace mixgemm
