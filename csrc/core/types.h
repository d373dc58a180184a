// Element types and the small integer helpers that host and device code share.
#pragma once

#include <cstddef>
#include <cstdint>

namespace mixgemm {

struct Half {
  uint16_t bits;
};

struct Bfloat16 {
  uint16_t bits;
};

// FP8 with four exponent and three mantissa bits. It reaches 448, and has NaNs but no infinities.
struct E4m3 {
  uint8_t bits;
};

// An element type that is known only at run time.
enum class Scalar {
  kNone,
  kUint8,
  kInt8,
  kInt32,
  kFloat16,
  kBfloat16,
  kFloat32,
  kFloat64,
  kE8m0,
  kE4m3,
};

// One hexadecimal digit per type, from the right, so that device code needs a shift and no branch.
constexpr int size_of(Scalar type) {
  constexpr uint64_t kSizes = 0x1184224110;
  return kSizes >> 4 * static_cast<int>(type) & 15;
}

template <class T>
inline constexpr Scalar kScalarOf = Scalar::kNone;
template <>
inline constexpr Scalar kScalarOf<int8_t> = Scalar::kInt8;
template <>
inline constexpr Scalar kScalarOf<E4m3> = Scalar::kE4m3;
template <>
inline constexpr Scalar kScalarOf<Half> = Scalar::kFloat16;
template <>
inline constexpr Scalar kScalarOf<Bfloat16> = Scalar::kBfloat16;
template <>
inline constexpr Scalar kScalarOf<float> = Scalar::kFloat32;

template <bool Condition, class IfTrue, class IfFalse>
struct Selection {
  using Type = IfTrue;
};
template <class IfTrue, class IfFalse>
struct Selection<false, IfTrue, IfFalse> {
  using Type = IfFalse;
};

// std::conditional_t, which NVRTC lacks.
template <bool Condition, class IfTrue, class IfFalse>
using Select = typename Selection<Condition, IfTrue, IfFalse>::Type;

// Aligned to its size, up to 16 bytes, so that it moves in the widest loads and stores.
template <class T, int N>
struct alignas(sizeof(T) * N < 16 ? sizeof(T) * N : 16) Vector {
  T items[N];

  constexpr T& operator[](int i) { return items[i]; }
  constexpr const T& operator[](int i) const { return items[i]; }
};

using Word4 = Vector<uint32_t, 4>;
using Float2 = Vector<float, 2>;
using Float4 = Vector<float, 4>;
using Int4 = Vector<int32_t, 4>;

// A tile's extent: tokens, output channels and depth.
struct Shape {
  int m, n, k;

  constexpr bool operator==(const Shape&) const = default;
};

template <class T>
constexpr T ceil_div(T value, int divisor) {
  return (value + divisor - 1) / divisor;
}

template <class T>
constexpr T round_up(T value, int multiple) {
  return ceil_div(value, multiple) * multiple;
}

template <class T>
constexpr T min(T a, T b) {
  return a < b ? a : b;
}

template <class T>
constexpr T max(T a, T b) {
  return a < b ? b : a;
}

// Divides values below 2^31 with a multiplication and a shift: a GPU has no integer divider.
class Divisor {
 public:
  constexpr Divisor(int divisor = 1) : divisor_(divisor) {
    while ((int64_t{1} << shift_) < divisor) ++shift_;
    multiplier_ = ((uint64_t{1} << (31 + shift_)) + divisor - 1) / divisor;
  }

  constexpr int value() const { return divisor_; }
  constexpr int quotient(int dividend) const {
    return static_cast<uint32_t>(uint64_t{2u * dividend} * multiplier_ >> 32) >> shift_;
  }
  constexpr int remainder(int dividend) const { return dividend - quotient(dividend) * divisor_; }

 private:
  int divisor_;
  int shift_ = 0;
  uint32_t multiplier_ = 0;
};

}  // namespace mixgemm
