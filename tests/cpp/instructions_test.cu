// The warp-wide wrappers in arch/ against their descriptions. These cases, and those in the other
// *_instructions_test.cu, pass on a GPU and on the emulator, so the kernels and the emulator cannot
// agree on a wrong lane layout or rounding.
#include <gtest/gtest.h>

#include <array>
#include <random>

#include "arch/arithmetic.cuh"
#include "arch/maximum.cuh"
#include "arch/memory.cuh"
#include "arch/mma.cuh"
#include "arch/simt.cuh"
#include "support/floats.h"
#include "support/lanes.cuh"

namespace mixgemm::test {
namespace {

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

}  // namespace
}  // namespace mixgemm::test
