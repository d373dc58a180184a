// The arithmetic and conversions in arch/ against their descriptions, bit for bit.
#include <gtest/gtest.h>

#include <array>
#include <cmath>

#include "arch/arithmetic.cuh"
#include "arch/fp8.cuh"
#include "arch/half.cuh"
#include "arch/maximum.cuh"
#include "support/e4m3.h"
#include "support/floats.h"
#include "support/lanes.cuh"

namespace mixgemm::test {
namespace {

struct Bytes {
  __device__ Word4 operator()(const Operands& in) const {
    const uint32_t a = in.a[0], b = in.b[0], c = in.c[0];
    return {arch::mask_and_flip(a, b, c), arch::permute_bytes(a, b, c & 0x7777),
            0u + arch::dp4a(a, b, c)};
  }
};

TEST(Instruction, Bytes) {
  const auto lanes = random_operands(256);
  const auto results = run<Bytes>(lanes);
  for (size_t i = 0; i < lanes.size(); ++i) {
    const uint32_t a = lanes[i].a[0], b = lanes[i].b[0], c = lanes[i].c[0];
    const auto bytes = std::bit_cast<std::array<int8_t, 8>>(std::array{a, b});
    std::array<int8_t, 4> permuted;
    uint32_t dot = c;
    for (int j = 0; j < 4; ++j) {
      permuted[j] = bytes[c >> 4 * j & 7];
      dot += bytes[j] * bytes[4 + j];
    }
    ASSERT_EQ(std::to_array(results[i].items),
              (std::array{(a & b) ^ c, std::bit_cast<uint32_t>(permuted), dot, 0u}));
  }
}

struct Selections {
  __device__ Word4 operator()(const Operands& in) const {
    const uint32_t a = in.a[0], b = in.b[0], c = in.c[0];
    return {arch::select_bits(a, b, c), arch::look_up_bytes(a, b, c & ~0x8888),
            arch::broadcast_half(a, 0), arch::broadcast_half(a, 1)};
  }
};

TEST(Instruction, Selections) {
  const auto lanes = random_operands(256);
  const auto results = run<Selections>(lanes);
  for (size_t i = 0; i < lanes.size(); ++i) {
    const uint32_t a = lanes[i].a[0], b = lanes[i].b[0], c = lanes[i].c[0];
    const auto bytes = std::bit_cast<std::array<uint8_t, 8>>(std::array{a, b});
    uint32_t found = 0;
    for (int j = 0; j < 4; ++j) found |= uint32_t{bytes[c >> 4 * j & 7]} << 8 * j;
    ASSERT_EQ(std::to_array(results[i].items),
              (std::array{(a & c) | (b & ~c), found, (a & 0xffff) * 0x10001, (a >> 16) * 0x10001}));
  }
}

struct Saturation {
  __device__ Word4 operator()(const Operands& in) const {
    Word4 results;
    for (int i = 0; i < 4; ++i) results[i] = arch::as_bits(arch::saturate(arch::as_float(in.a[i])));
    return results;
  }
};

TEST(Instruction, Saturation) {
  const Operands lane{{bits_of(-3), bits_of(0.25), bits_of(INFINITY), bits_of(NAN)}};
  const auto results = run<Saturation>(std::vector<Operands>(32, lane));
  EXPECT_EQ(std::to_array(results[0].items), (std::array{0u, bits_of(0.25), bits_of(1), 0u}));
}

struct Roundings {
  __device__ Word4 operator()(const Operands& in) const {
    const float a = arch::as_float(in.a[0]), b = arch::as_float(in.b[0]);
    return {arch::as_bits(arch::add(arch::multiply(a, a), b)),
            arch::as_bits(arch::multiply_add(a, a, b)), arch::as_bits(arch::divide(a, b)),
            arch::as_bits(arch::add_rounding_down(a, b))};
  }
};

TEST(Instruction, Float32Roundings) {
  auto lanes = random_operands(1024);
  for (Operands& lane : lanes) {  // Both signs, from 1/2 to 2, where float64 sums are exact.
    for (uint32_t* word : {&lane.a[0], &lane.b[0]}) *word = (*word & 0x80ffffff) | 0x3f000000;
  }
  const auto results = run<Roundings>(lanes);
  for (size_t i = 0; i < lanes.size(); ++i) {
    const double a = float_of(lanes[i].a[0]), b = float_of(lanes[i].b[0]);
    const float sum = a + b, sum_below = sum > a + b ? std::nextafter(sum, -INFINITY) : sum;
    ASSERT_EQ(std::to_array(results[i].items),
              (std::array{bits_of(rounded(a * a, Scalar::kFloat32) + b), bits_of(a * a + b),
                          bits_of(a / b), bits_of(sum_below)}));
  }
}

template <class T>
struct Pairs {
  __device__ Word4 operator()(const Operands& in) const {
    const uint32_t a = in.a[0], b = in.b[0];
    const Float2 x = arch::unpack_pair<T>(a), y = arch::unpack_pair<T>(b);
    return {arch::multiply_add_pairs<T>(a, b, in.c[0]), arch::multiply_pairs<T>(a, b),
            arch::max_magnitude_pairs<T>(a, b) & 0x7fff7fff,
            arch::pack_pair<T>(arch::add(x[0], y[0]), arch::add(x[1], y[1]))};
  }
};

template <class T>
void check_pairs(const std::vector<Operands>& lanes) {
  constexpr Scalar kType = kScalarOf<T>;
  const auto results = run<Pairs<T>>(lanes);
  for (size_t i = 0; i < lanes.size(); ++i) {
    for (int shift : {0, 16}) {
      const auto value = [&](const Word4& words) { return decode(words[0] >> shift, kType); };
      const double a = value(lanes[i].a), b = value(lanes[i].b), c = value(lanes[i].c);
      const double exact[] = {a * b + c, a * b, std::max(std::abs(a), std::abs(b)), a + b};
      for (int j = 0; j < 4; ++j) {
        ASSERT_EQ(results[i][j] >> shift & 0xffff, encode(exact[j], kType))
            << "operation " << j << " of " << a << ", " << b << ", " << c;
      }
    }
  }
}

// Random pairs, whose exponents `mask` and `flip` confine to where float64 is exact, and then a sum
// that is a tie once rounded to float32, though not in truth.
std::vector<Operands> random_pairs(Scalar type, uint32_t mask, uint32_t flip, int a, int b) {
  auto lanes = random_operands(4096);
  for (Operands& lane : lanes) {
    for (uint32_t* word : {&lane.a[0], &lane.b[0], &lane.c[0]}) *word = (*word & mask) ^ flip;
  }
  lanes.back() = {{encode(a, type)}, {encode(b, type)}, {encode(0x1p-24, type)}};
  return lanes;
}

TEST(Instruction, Float16Pairs) {
  check_pairs<Half>(random_pairs(Scalar::kFloat16, 0xbfffbfff, 0, 3, 683));
}

TEST(Instruction, Bfloat16Pairs) {
  check_pairs<Bfloat16>(random_pairs(Scalar::kBfloat16, 0x87ff87ff, 0x38003800, 9, 29));
}

// Unpacking reads a bare byte as a bfloat16, which below 128 is subnormal.
TEST(Instruction, Bfloat16PairsKeepSubnormals) {
  const auto broadcast_half = [](double value) {
    return encode(value, Scalar::kBfloat16) * 0x10001;
  };
  std::vector<Operands> lanes;
  for (uint32_t byte = 0; byte < 256; ++byte) {
    for (int zero : {0, 8, 128, 255})
      lanes.push_back({{byte | (255 - byte) << 16},
                       {broadcast_half(0x1p127)},
                       {broadcast_half(-zero * 0x1p-6)}});
    lanes.push_back({{byte * 0x10001}, {broadcast_half(0.75)}, {0x80030001}});
  }
  check_pairs<Bfloat16>(lanes);
}

// On sm_89 and later the first is the instruction, and the others are still the arithmetic.
struct PackE4m3 {
  __device__ Word4 operator()(const Operands& in) const {
    const float a = arch::as_float(in.a[0]), b = arch::as_float(in.b[0]);
    return {arch::pack_e4m3_pair(a, b), arch::round_to_e4m3(a), arch::round_to_e4m3(b)};
  }
};

// The first operands are every code, every tie, and their neighbours, from float32's subnormals to
// its infinities and NaNs. The second ones are random.
TEST(Instruction, PackE4m3) {
  auto lanes = random_operands(3 << 13);
  for (uint32_t i = 0; i < lanes.size(); ++i) lanes[i].a[0] = (i / 3 << 19) + i % 3 - 1;
  const auto results = run<PackE4m3>(lanes);
  for (size_t i = 0; i < lanes.size(); ++i) {
    const float a = float_of(lanes[i].a[0]), b = float_of(lanes[i].b[0]);
    const uint32_t first = encode_e4m3(a), second = encode_e4m3(b);
    ASSERT_EQ(std::to_array(results[i].items), (std::array{first | second << 8, first, second, 0u}))
        << a << ", " << b;
  }
}

}  // namespace
}  // namespace mixgemm::test
