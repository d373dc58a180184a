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

  // The row of an atom that this lane names in each ldmatrix. The planes alternate, so that int8
  // codes arrive as an integer MMA takes them.
  __device__ static int row_offset(int load) {
    const int line = lane_index() % 8, matrix = lane_index() / 8;
    return matrix % kPlanes * kAtomPlaneBytes + unit_offset(line, 2 * load + matrix / kPlanes);
  }

  // From shared memory: MMA j is step j.
  __device__ static AtomCodes by_steps(const uint8_t* atom, const int (&row_offsets)[kPlanes]) {
    AtomCodes codes;
#pragma unroll
    for (int load = 0; load < kPlanes; ++load) {
      const Word4 words = arch::load_matrices(atom + row_offsets[load]);
#pragma unroll
      for (int i = 0; i < 4; ++i) codes.planes[i % kPlanes][2 * load + i / kPlanes] = words[i];
    }
    return codes;
  }

  __device__ void drop_two_steps() {
#pragma unroll
    for (Word4& plane : planes) plane[0] = plane[2], plane[1] = plane[3];
  }
};

// One half of a pair of 16-bit values, in both halves.
__device__ inline uint32_t broadcast_half(uint32_t pair, int half) {
  return arch::permute_bytes(pair, 0, half ? 0x3232 : 0x1010);
}

// What an unpacked 16-bit one is worth. The epilogue multiplies by it.
template <class T>
inline constexpr float kUnpackedUnit = kScalarOf<T> == Scalar::kBfloat16 ? 64 : 1;

// Gives (code - zero) / kUnpackedUnit, exactly, in a mask and a multiply-add for each pair.
//
// A float16 takes the code in the low mantissa bits of 1024, whose last place is worth one.
// bfloat16's mantissa is a bit too short for that. But its subnormals and first binade count evenly
// from 0 to 255, so a bare byte is already a number, only one that needs scaling up.
template <class T, int Bits>
class FloatUnpacker {
 public:
  // The zeros that keep code - zero exact in bfloat16's eight bits.
  static constexpr float kMinZero = Bits == 4 ? -240 : 0;
  static constexpr float kMaxZero = 255;

  static constexpr uint32_t kMiddleZeros = 0x0101 << (Bits - 1);

  __device__ FloatUnpacker() { set_zero_bytes(kMiddleZeros); }

  // The lower channel's zero, then the upper one's.
  __device__ void set_zero_bytes(uint32_t zeros) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const uint32_t zero = arch::permute_bytes(zeros, 0, half ? 0x4141 : 0x4040);
      if constexpr (kHalf)
        addends_[half] = is_high(half) ? 16 * zero + 0xd400d400 : zero + 0xe400e400;  // -64, -1024
      else
        addends_[half] = arch::multiply_pairs<T>(zero, 0xff00ff00);  // -2^127
    }
  }

  // What whole-number zeros come to, as a pair for the lower channel and the upper.
  __device__ static uint32_t addends_for(const Float2& zeros) {
    constexpr float kLower = kHalf ? 1024 : 0, kUpper = kHalf && Bits == 4 ? 64 : kLower;
    return arch::pack_pair<T>((zeros[0] + kLower) / -kUnpackedUnit<T>,
                              (zeros[1] + kUpper) / -kUnpackedUnit<T>);
  }

  __device__ void set_addends(uint32_t pair) {
    addends_[0] = broadcast_half(pair, 0), addends_[1] = broadcast_half(pair, 1);
  }

  // For bfloat16 with the middle zero, the same multiply-add can apply a scale, if that is under 2:
  // both its terms stay exact, and so the weight is still rounded only once.
  __device__ void set_small_scales(uint32_t scales) {
    static_assert(!kHalf);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const uint32_t scale = broadcast_half(scales, half);
      gains_[half] = arch::multiply_pairs<T>(scale, gain(half));
      addends_[half] =
          arch::multiply_pairs<T>(scale, Bits == 4 ? 0xbe00be00 : 0xc000c000);  // -8, -128 units
    }
  }

  __device__ Word4 operator()(const AtomCodes<Bits>& codes, int j) const {
    constexpr uint32_t kFlip = (kHalf ? 0x64006400 : 0) | (Bits == 8 ? 0x00800080 : 0);
    Word4 fragment;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int half = i % 2;
      const uint32_t word = codes.planes[Bits == 8 ? half : 0][j] >> 8 * (i / 2);
      const uint32_t mask = Bits == 8 ? 0x00ff00ff : half ? 0x00f000f0 : 0x000f000f;
      fragment[i] = arch::multiply_add_pairs<T>(arch::mask_and_flip(word, mask, kFlip),
                                                gains_[half], addends_[half]);
    }
    return fragment;
  }

 private:
  static constexpr bool kHalf = kScalarOf<T> == Scalar::kFloat16;

  static constexpr bool is_high(int half) { return Bits == 4 && half == 1; }

  // 1 or 2^127, and a sixteenth of that for a high nibble.
  static constexpr uint32_t gain(int half) {
    if (kHalf) return is_high(half) ? 0x2c002c00 : 0x3c003c00;
    return is_high(half) ? 0x7d007d00 : 0x7f007f00;
  }

  uint32_t gains_[2] = {gain(0), gain(1)};
  uint32_t addends_[2];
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
