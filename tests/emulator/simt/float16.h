// Conversions between float32 and the bits of Half or Bfloat16, rounding to nearest even.
#pragma once

#include <immintrin.h>

#include <bit>

#include "core/types.h"

namespace mixgemm::emulator {

template <class T>
float widen(uint16_t bits) {
  if constexpr (kScalarOf<T> == Scalar::kFloat16)
    return _cvtsh_ss(bits);
  else
    return std::bit_cast<float>(uint32_t{bits} << 16);
}

template <class T>
uint16_t narrow(float value) {
  if (value != value) return 0x7fff;  // the GPU's only NaN
  if constexpr (kScalarOf<T> == Scalar::kFloat16) {
    return _cvtss_sh(value, _MM_FROUND_TO_NEAREST_INT);
  } else {
    const auto bits = std::bit_cast<uint32_t>(value);
    return (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
  }
}

}  // namespace mixgemm::emulator
