#include "support/floats.h"

#include <algorithm>
#include <cmath>
#include <cstring>

namespace mixgemm::test {
namespace {

struct Format {
  int exponent_bits, fraction_bits;

  explicit Format(Scalar type)
      : exponent_bits(type == Scalar::kFloat16 ? 5 : 8),
        fraction_bits(8 * size_of(type) - 1 - exponent_bits) {}

  int least_exponent() const { return 2 - (1 << (exponent_bits - 1)); }
  uint32_t sign() const { return 1u << (exponent_bits + fraction_bits); }
  uint32_t infinity() const { return ((1u << exponent_bits) - 1) << fraction_bits; }
};

}  // namespace

uint32_t encode(double value, Scalar type) {
  const Format format(type);
  const int exponent = std::clamp(std::ilogb(value), format.least_exponent(), 1024);
  // The leading one adds itself to the exponent's field, and so does a carry out of the fraction.
  const double significand =
      std::rint(std::ldexp(std::abs(value), format.fraction_bits - exponent));
  const double bits =
      std::ldexp(exponent - format.least_exponent(), format.fraction_bits) + significand;
  return static_cast<uint32_t>(std::min<double>(bits, format.infinity())) |
         (std::signbit(value) ? format.sign() : 0);
}

double decode(uint32_t bits, Scalar type) {
  const Format format(type);
  const uint32_t magnitude = bits & (format.sign() - 1);
  if (magnitude > format.infinity()) return NAN;
  const int steps = std::max<int>(magnitude >> format.fraction_bits, 1) - 1;
  const double value = magnitude == format.infinity()
                           ? INFINITY
                           : std::ldexp(magnitude - (steps << format.fraction_bits),
                                        steps + format.least_exponent() - format.fraction_bits);
  return bits & format.sign() ? -value : value;
}

double unit_roundoff(Scalar type) { return std::ldexp(1, -Format(type).fraction_bits - 1); }

void store(uint8_t* to, double value, Scalar type) {
  const uint32_t bits = size_of(type) == 1 ? static_cast<int>(value) : encode(value, type);
  std::memcpy(to, &bits, size_of(type));
}

double load(const uint8_t* from, Scalar type) {
  uint32_t bits = 0;
  std::memcpy(&bits, from, size_of(type));
  return decode(bits, type);
}

}  // namespace mixgemm::test
