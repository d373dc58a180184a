// The activation quantizer's rule: scale = largest / 127, code = floor(127 * (x / largest) + 0.5).
//
// A quantizer serves one block or row. If its values are all zero or any is not finite, the codes
// are zero, and the scale alone carries the news.
#pragma once

#include <cmath>

#include "arch/arithmetic.cuh"
#include "arch/half.cuh"

namespace mixgemm {

// Magnitudes are compared as integers, which ranks NaN above infinity where fmaxf would drop it.
__device__ inline uint32_t magnitude_bits(float value) { return arch::as_bits(value) & 0x7fffffff; }

__device__ inline float quantizer_scale(uint32_t largest_bits) {
  return arch::divide(arch::as_float(largest_bits), 127);
}

// Gathers four codes, each in the low byte of a float.
class CodePacker {
 public:
  static constexpr float kWholeNumbers = 0x1.8p23f;  // its last place is worth one

  __device__ explicit CodePacker(uint32_t largest_bits)
      : keep_(largest_bits != 0 && largest_bits < 0x7f800000 ? ~0u : 0u) {}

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
      : pack_(largest_bits),
        // An exact shift away from the ends of float32's range, where a remainder would underflow.
        shift_(arch::as_float(largest_bits) < 1 ? 0x1p64f : 0x1p-32f),
        divisor_(arch::as_float(largest_bits) * shift_),
        reciprocal_(arch::divide(1, divisor_)) {}

  __device__ uint32_t codes(const Float2& near, const Float2& far) const {
    return pack_(code(near[0]), code(far[0]), code(near[1]), code(far[1]));
  }

 private:
  // One correction makes the quotient that of a true division.
  __device__ float code(float value) const {
    const float dividend = arch::multiply(value, shift_);
    const float estimate = arch::multiply(dividend, reciprocal_);
    const float remainder = arch::multiply_add(-estimate, divisor_, dividend);
    const float quotient = arch::multiply_add(remainder, reciprocal_, estimate);
    const float biased = arch::add(arch::multiply(127, quotient), 0.5f);
    return arch::add_rounding_down(biased, CodePacker::kWholeNumbers);
  }

  CodePacker pack_;
  float shift_, divisor_, reciprocal_;
};

}  // namespace mixgemm
