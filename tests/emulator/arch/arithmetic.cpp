#include "arch/arithmetic.cuh"

#include <cmath>
#include <limits>

namespace mixgemm::arch {
namespace {

float flush_subnormal(float value) {
  return std::fpclassify(value) == FP_SUBNORMAL ? std::copysign(0.0f, value) : value;
}

}  // namespace

uint32_t permute_bytes(uint32_t low, uint32_t high, uint32_t selector) {
  const uint64_t bytes = uint64_t{high} << 32 | low;
  uint32_t result = 0;
  for (int i = 0; i < 4; ++i) result |= (bytes >> 8 * (selector >> 4 * i & 7) & 0xff) << 8 * i;
  return result;
}

int32_t dp4a(uint32_t a, uint32_t b, int32_t sum) {
  uint32_t total = sum;  // Unsigned, to wrap as the instruction does.
  for (int i = 0; i < 4; ++i)
    total += static_cast<int8_t>(a >> 8 * i) * static_cast<int8_t>(b >> 8 * i);
  return total;
}

float add_rounding_down(float a, float b) {
  const float sum = -(-a - b);  // This way round, values that cancel give -0.
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  const bool overflowed = sum == kInfinity && std::isfinite(a) && std::isfinite(b);
  return overflowed || error_of_sum(a, b) < 0 ? std::nextafter(sum, -kInfinity) : sum;
}

float fast_reciprocal(float value) { return flush_subnormal(1 / flush_subnormal(value)); }

}  // namespace mixgemm::arch
