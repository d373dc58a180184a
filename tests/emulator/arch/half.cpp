#include "arch/half.cuh"

#include <cmath>

#include "arch/arithmetic.cuh"
#include "simt/float16.h"

namespace mixgemm::arch {
namespace {

using emulator::narrow;
using emulator::widen;

// a * b + c for 16-bit values, whose product float64 holds exactly. An inexact sum is rounded to
// odd, so that narrowing it gives what a single rounding would.
float multiply_add_to_odd(double a, double b, double c) {
  const double wide = a * b + c;
  const float sum = wide;
  const double error = (wide - sum) + error_of_sum(a * b, c);
  if (error == 0 || !std::isfinite(sum) || as_bits(sum) % 2) return sum;
  return as_float(as_bits(sum) + (std::signbit(error) == std::signbit(sum) ? 1 : -1));
}

}  // namespace

template <class T>
uint32_t pack_pair(float first, float second) {
  return narrow<T>(first) | uint32_t{narrow<T>(second)} << 16;
}

template <class T>
Float2 unpack_pair(uint32_t pair) {
  return {widen<T>(pair), widen<T>(pair >> 16)};
}

template <class T>
uint32_t multiply_add_pairs(uint32_t a, uint32_t b, uint32_t c) {
  const Float2 x = unpack_pair<T>(a), y = unpack_pair<T>(b), z = unpack_pair<T>(c);
  return pack_pair<T>(multiply_add_to_odd(x[0], y[0], z[0]), multiply_add_to_odd(x[1], y[1], z[1]));
}

template <class T>
uint32_t multiply_pairs(uint32_t a, uint32_t b) {
  return multiply_add_pairs<T>(a, b, 0x80008000);
}

template uint32_t pack_pair<Half>(float, float);
template uint32_t pack_pair<Bfloat16>(float, float);
template Float2 unpack_pair<Half>(uint32_t);
template Float2 unpack_pair<Bfloat16>(uint32_t);
template uint32_t multiply_add_pairs<Half>(uint32_t, uint32_t, uint32_t);
template uint32_t multiply_add_pairs<Bfloat16>(uint32_t, uint32_t, uint32_t);
template uint32_t multiply_pairs<Half>(uint32_t, uint32_t);
template uint32_t multiply_pairs<Bfloat16>(uint32_t, uint32_t);

}  // namespace mixgemm::arch
