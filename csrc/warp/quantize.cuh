// The activation quantizers' rules, in float32:
//
//   int8   scale = largest / 127, code = floor(127 * (x / largest) + 0.5)
//   E4m3   scale = largest / 448, code = x / scale, rounded to nearest even
//
// A quantizer serves one block or row. If its values are all zero or any is not finite, the codes
// are zero, and the scale is zero or not finite.
#pragma once

#include <cmath>

#include "arch/arithmetic.cuh"
#include "arch/fp8.cuh"
#include "arch/maximum.cuh"
#include "warp/convert.cuh"

namespace mixgemm {

// Magnitudes are compared as integers, which ranks NaN above infinity where fmaxf would drop it.
__device__ inline uint32_t magnitude_bits(float value) { return arch::as_bits(value) & 0x7fffffff; }

// Magnitudes of either 16-bit type are ordered as their bits are, so bfloat16's maximum serves
// both.
__device__ inline uint32_t larger_magnitudes(uint32_t pair, uint32_t other) {
  return arch::max_magnitude_pairs<Bfloat16>(pair, other);
}

__device__ inline uint32_t larger_half(uint32_t pair) {
  return max(pair & 0x7fff, pair >> 16 & 0x7fff);
}

__device__ inline uint32_t widened_magnitude(uint32_t bits, Scalar type) {
  return magnitude_bits(unpack_pair(bits, type)[0]);
}

// `Code` is int8_t or E4m3.
template <class Code>
__device__ inline float quantizer_scale(uint32_t largest_bits) {
  return arch::divide(arch::as_float(largest_bits), kScalarOf<Code> == Scalar::kE4m3 ? 448 : 127);
}

// All ones for a magnitude that is finite and not zero, else zero.
__device__ inline uint32_t usable_mask(uint32_t bits) {
  return bits != 0 && bits < 0x7f800000 ? ~0u : 0u;
}

// True float32 division by a positive divisor, as a multiplication and one correction.
class Divider {
 public:
  __device__ explicit Divider(float divisor)
      // An exact shift away from the ends of float32's range, where a remainder would underflow.
      : shift_(divisor < 1 ? 0x1p64f : 0x1p-32f),
        divisor_(divisor * shift_),
        reciprocal_(arch::divide(1, divisor_)) {}

  // The correction is subtracted, since adding it would turn -0 into 0.
  __device__ float quotient(float value) const {
    const float dividend = arch::multiply(value, shift_);
    const float estimate = arch::multiply(dividend, reciprocal_);
    const float excess = arch::multiply_add(estimate, divisor_, -dividend);
    return arch::multiply_add(-excess, reciprocal_, estimate);
  }

 private:
  float shift_, divisor_, reciprocal_;
};

// Gathers four codes, each in the low byte of a float.
class CodePacker {
 public:
  static constexpr float kWholeNumbers = 0x1.8p23f;  // its last place is worth one

  __device__ explicit CodePacker(uint32_t largest_bits) : keep_(usable_mask(largest_bits)) {}

  __device__ uint32_t operator()(float a, float b, float c, float d) const {
    const uint32_t low = arch::permute_bytes(arch::as_bits(a), arch::as_bits(b), 0x40);
    const uint32_t high = arch::permute_bytes(arch::as_bits(c), arch::as_bits(d), 0x40);
    return keep_ & arch::permute_bytes(low, high, 0x5410);
  }

 private:
  uint32_t keep_;
};

// For 16-bit values, with no division. Between two of them, 127 * x / largest is either exactly a
// tie, which the rule rounds up, or at least 2^-19 of itself away from one. So a quotient that is
// raised by 2^-21 of itself, with an error under 2^-22, rounds to nearest as the rule does.
class PairQuantizer {
 public:
  __device__ PairQuantizer(uint32_t largest_bits, Scalar type)
      : pack_(largest_bits), half_(type == Scalar::kFloat16) {
    // An exact shift away from the ends of float32's range, which bfloat16 shares.
    const float largest = arch::as_float(largest_bits);
    const float shift = half_ ? 1 : largest < 1 ? 0x1p64f : 0x1p-32f;
    shifts_ = arch::permute_bytes(arch::as_bits(shift), 0, 0x3232);
    factor_ = arch::multiply(127, arch::fast_reciprocal(largest * shift));
  }

  // The word of two pairs of columns, eight apart.
  __device__ uint32_t codes(uint32_t near, uint32_t far) const {
    const Float2 a = widen(near), b = widen(far);
    return pack_(code(a[0]), code(b[0]), code(a[1]), code(b[1]));
  }

 private:
  __device__ Float2 widen(uint32_t pair) const {
    return half_ ? arch::unpack_pair<Half>(pair)
                 : arch::unpack_pair<Bfloat16>(arch::multiply_pairs<Bfloat16>(pair, shifts_));
  }

  __device__ float code(float value) const {
    const float raised = arch::multiply_add(fabsf(value), 0x1p-21f, value);
    return arch::multiply_add(raised, factor_, CodePacker::kWholeNumbers);
  }

  CodePacker pack_;
  bool half_;
  uint32_t shifts_;
  float factor_;
};

class FloatQuantizer {
 public:
  __device__ explicit FloatQuantizer(uint32_t largest_bits)
      : pack_(largest_bits), divider_(arch::as_float(largest_bits)) {}

  __device__ uint32_t codes(const Float2& near, const Float2& far) const {
    return pack_(code(near[0]), code(far[0]), code(near[1]), code(far[1]));
  }

 private:
  __device__ float code(float value) const {
    const float biased = arch::add(arch::multiply(127, divider_.quotient(value)), 0.5f);
    return arch::add_rounding_down(biased, CodePacker::kWholeNumbers);
  }

  CodePacker pack_;
  Divider divider_;
};

// For float32 values, and for pairs of a 16-bit `type`.
class E4m3Quantizer {
 public:
  __device__ E4m3Quantizer(uint32_t largest_bits, Scalar type)
      : keep_(usable_mask(arch::as_bits(quantizer_scale<E4m3>(largest_bits)))),
        divider_(quantizer_scale<E4m3>(largest_bits)),
        type_(type) {}

  __device__ uint32_t codes(const Float2& near, const Float2& far) const {
    return keep_ & arch::permute_bytes(pair(near[0], far[0]), pair(near[1], far[1]), 0x5410);
  }

  __device__ uint32_t codes(uint32_t near, uint32_t far) const {
    return codes(unpack_pair(near, type_), unpack_pair(far, type_));
  }

 private:
  __device__ uint32_t pair(float first, float second) const {
    return arch::pack_e4m3_pair(divider_.quotient(first), divider_.quotient(second));
  }

  uint32_t keep_;
  Divider divider_;
  Scalar type_;
};

// The quantizer of 16-bit values to `Code`.
template <class Code>
using PairQuantizerTo = Select<kScalarOf<Code> == Scalar::kE4m3, E4m3Quantizer, PairQuantizer>;

}  // namespace mixgemm
