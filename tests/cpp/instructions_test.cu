// Each wrapper in arch/ against its description. These pass on a GPU and on the emulator, so the
// kernels and the emulator cannot agree on a wrong lane layout or rounding.
#include <gtest/gtest.h>

#include <array>
#include <bit>
#include <cmath>
#include <random>

#include "arch/arithmetic.cuh"
#include "arch/half.cuh"
#include "arch/launch.h"
#include "arch/maximum.cuh"
#include "arch/memory.cuh"
#include "arch/mma.cuh"
#include "arch/simt.cuh"
#include "support/device_array.h"
#include "support/floats.h"

namespace mixgemm::test {
namespace {

struct Operands {
  Word4 a, b, c;
};

struct Arrays {
  const Operands* operands;
  Word4* results;
};

template <class Instruction>
__global__ void apply(Arrays arrays) {
  const int i = blockIdx.x * 32 + threadIdx.x;
  arrays.results[i] = Instruction()(arrays.operands[i]);
}

// Gives each lane its operands, in blocks of one warp.
template <class Instruction>
std::vector<Word4> run(const std::vector<Operands>& lanes) {
  const DeviceArray operands(lanes);
  const DeviceArray<Word4> results(lanes.size());
  const unsigned warps = lanes.size() / 32;
  arch::launch<apply<Instruction>>(
      {.grid = {warps}, .threads = 32, .shared_bytes = 3 * 32 * sizeof(Word4)},
      Arrays{operands.data(), results.data()});
  return results.to_host();
}

std::vector<Operands> random_operands(int lanes) {
  std::mt19937 random;
  std::vector<Operands> operands(lanes);
  for (Operands& lane : operands) {
    for (int i = 0; i < 4; ++i) lane.a[i] = random(), lane.b[i] = random(), lane.c[i] = random();
  }
  return operands;
}

uint32_t bits_of(float value) { return std::bit_cast<uint32_t>(value); }
float float_of(uint32_t bits) { return std::bit_cast<float>(bits); }

template <class T, int Depth>
struct Mma {
  __device__ Word4 operator()(const Operands& in) const {
    if constexpr (kScalarOf<T> == Scalar::kInt8) {
      Int4 sums = reinterpret_cast<const Int4&>(in.c);
      if constexpr (Depth == 32)
        arch::mma_int8(sums, in.a, in.b[0], in.b[1]);
      else
        arch::mma_int8(sums, in.a[0], in.a[1], in.b[0]);
      return {0u + sums[0], 0u + sums[1], 0u + sums[2], 0u + sums[3]};
    } else {
      Float4 sums = reinterpret_cast<const Float4&>(in.c);
      arch::mma<T>(sums, in.a, in.b[0], in.b[1]);
      return {arch::as_bits(sums[0]), arch::as_bits(sums[1]), arch::as_bits(sums[2]),
              arch::as_bits(sums[3])};
    }
  }
};

template <class T, int Depth>
void check_mma() {
  constexpr int kPerWord = 4 / sizeof(T);
  const auto sum_bits = [](int sum) { return sizeof(T) == 1 ? sum : bits_of(sum); };
  const auto put = [](uint32_t& word, int k, int value) {
    store(reinterpret_cast<uint8_t*>(&word) + k % kPerWord * sizeof(T), value, kScalarOf<T>);
  };
  std::mt19937 random;
  const auto draw = [&] { return static_cast<int8_t>(random()); };

  int a[16][Depth], b[Depth][8], c[16][8];
  std::vector<Operands> lanes(32);
  for (int k = 0; k < Depth; ++k) {
    const int t = k / kPerWord % 4, half = k / kPerWord / 4;
    for (int row = 0; row < 16; ++row)
      put(lanes[row % 8 * 4 + t].a[2 * half + row / 8], k, a[row][k] = draw());
    for (int column = 0; column < 8; ++column)
      put(lanes[column * 4 + t].b[half], k, b[k][column] = draw());
  }
  const auto lane_of = [](int row, int column) { return row % 8 * 4 + column / 2; };
  const auto item_of = [](int row, int column) { return row / 8 * 2 + column % 2; };
  for (int row = 0; row < 16; ++row) {
    for (int column = 0; column < 8; ++column)
      lanes[lane_of(row, column)].c[item_of(row, column)] = sum_bits(c[row][column] = draw());
  }

  const std::vector<Word4> results = run<Mma<T, Depth>>(lanes);
  for (int row = 0; row < 16; ++row) {
    for (int column = 0; column < 8; ++column) {
      for (int k = 0; k < Depth; ++k) c[row][column] += a[row][k] * b[k][column];
      ASSERT_EQ(results[lane_of(row, column)][item_of(row, column)], sum_bits(c[row][column]))
          << "row " << row << ", column " << column;
    }
  }
}

TEST(Instruction, MmaFloat16) { check_mma<Half, 16>(); }
TEST(Instruction, MmaBfloat16) { check_mma<Bfloat16, 16>(); }
TEST(Instruction, MmaInt8) {
  check_mma<int8_t, 32>();
  check_mma<int8_t, 16>();
}

struct LoadMatrices {
  __device__ Word4 operator()(const Operands& in) const {
    auto* rows = reinterpret_cast<Word4*>(arch::shared_memory());
    rows[threadIdx.x] = in.a;
    arch::sync_warp();
    return arch::load_matrices(&rows[in.b[0] % 32]);
  }
};

TEST(Instruction, LoadMatrices) {
  const auto lanes = random_operands(32);
  const auto results = run<LoadMatrices>(lanes);
  for (int lane = 0; lane < 32; ++lane) {
    for (int matrix = 0; matrix < 4; ++matrix) {
      const int row = lanes[8 * matrix + lane / 4].b[0] % 32;
      ASSERT_EQ(results[lane][matrix], lanes[row].a[lane % 4]) << "lane " << lane;
    }
  }
}

struct Copies {
  __device__ Word4 operator()(const Operands& in) const {
    auto* mine = reinterpret_cast<Word4*>(arch::shared_memory()) + 3 * threadIdx.x;
    arch::copy_async(&mine[0], &in.a);
    arch::commit_copies();
    arch::copy_async(&mine[1], &in.b, false);
    arch::copy_async(&mine[2], &in.c);
    arch::commit_copies();
    arch::wait_for_copies<1>();
    const uint32_t first = mine[0][0];
    arch::wait_for_copies<0>();
    return {first, mine[1][1], mine[2][2], arch::load_streaming(&in.b)[3]};
  }
};

TEST(Instruction, Copies) {
  const auto lanes = random_operands(32);
  const auto results = run<Copies>(lanes);
  for (int i = 0; i < 32; ++i) {
    ASSERT_EQ(std::to_array(results[i].items),
              (std::array{lanes[i].a[0], 0u, lanes[i].c[2], lanes[i].b[3]}));
  }
}

struct Exchanges {
  __device__ Word4 operator()(const Operands& in) const {
    return {arch::shuffle(in.a[0], in.b[0] % 64), arch::shuffle_xor(in.a[1], 1),
            arch::shuffle_xor(in.a[2], 22), arch::warp_max(in.a[3])};
  }
};

TEST(Instruction, Exchanges) {
  const auto lanes = random_operands(32);
  const auto results = run<Exchanges>(lanes);
  uint32_t largest = 0;
  for (const Operands& lane : lanes) largest = std::max(largest, lane.a[3]);
  for (int i = 0; i < 32; ++i) {
    ASSERT_EQ(std::to_array(results[i].items),
              (std::array{lanes[lanes[i].b[0] % 32].a[0], lanes[i ^ 1].a[1], lanes[i ^ 22].a[2],
                          largest}));
  }
}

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

}  // namespace
}  // namespace mixgemm::test
