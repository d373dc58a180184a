// E4m3 by its definition, sharing no code with the GPU or the emulator.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>

namespace mixgemm::test {

inline double decode_e4m3(uint8_t code) {
  const int exponent = code >> 3 & 15, fraction = code & 7;
  if (exponent == 15 && fraction == 7) return NAN;
  const double value =
      exponent ? std::ldexp(8 + fraction, exponent - 10) : std::ldexp(fraction, -9);
  return code & 0x80 ? -value : value;
}

// The nearest finite code, and the even one of two that are as near.
inline uint8_t encode_e4m3(double value) {
  if (std::isnan(value)) return 0x7f;
  int code = 0;
  for (int step = 64; step > 0; step /= 2) {
    const int next = std::min(code + step, 0x7e);
    const double tie = (decode_e4m3(next - 1) + decode_e4m3(next)) / 2;
    if (std::abs(value) > tie || (std::abs(value) == tie && next % 2 == 0)) code = next;
  }
  return code | (std::signbit(value) ? 0x80 : 0);
}

}  // namespace mixgemm::test
