// The activation quantizer's rule: scale = largest / 127, code = floor(127 * (x / largest) + 0.5).
#pragma once

#include "arch/arithmetic.cuh"

namespace mixgemm {

// Magnitudes are compared as integers, which ranks NaN above infinity where fmaxf would drop it.
__device__ inline uint32_t magnitude_bits(float value) { return arch::as_bits(value) & 0x7fffffff; }

// Quantizes the values of one block or row. If they are all zero or any is not finite, the codes
// are zero, and the scale alone carries the news.
class Quantizer {
 public:
  __device__ explicit Quantizer(uint32_t largest_bits)
      : largest_(arch::as_float(largest_bits)),
        // An exact shift away from the ends of float32's range, where a remainder would underflow.
        shift_(largest_ < 1 ? 0x1p64f : 0x1p-32f),
        divisor_(largest_ * shift_),
        reciprocal_(arch::divide(1, divisor_)),
        keep_(largest_bits != 0 && largest_bits < 0x7f800000 ? ~0u : 0u) {}

  __device__ float scale() const { return arch::divide(largest_, 127); }

  // Four codes, the first in the low byte.
  __device__ uint32_t codes(float a, float b, float c, float d) const {
    return keep_ & arch::permute_bytes(arch::permute_bytes(code(a), code(b), 0x40),
                                       arch::permute_bytes(code(c), code(d), 0x40), 0x5410);
  }

 private:
  // In the low byte. One correction makes the quotient that of a true division.
  __device__ uint32_t code(float value) const {
    const float dividend = arch::multiply(value, shift_);
    const float estimate = arch::multiply(dividend, reciprocal_);
    const float remainder = arch::multiply_add(-estimate, divisor_, dividend);
    const float quotient = arch::multiply_add(remainder, reciprocal_, estimate);
    const float biased = arch::add(arch::multiply(127, quotient), 0.5f);
    return arch::as_bits(arch::add_rounding_down(biased, 0x1.8p23f));
  }

  float largest_, shift_, divisor_, reciprocal_;
  uint32_t keep_;
};

}  // namespace mixgemm
