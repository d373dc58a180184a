// The integer kernels, with shapes that reach every reader, team size and tile.
#include "device/integer.h"

#include <gtest/gtest.h>

#include "support/device_array.h"
#include "support/integer_checks.h"

namespace mixgemm::test {
namespace {

using enum Scalar;
constexpr auto kRow = Quantization::kRow, kBlock = Quantization::kBlock;

TEST(Quantizer, TakesEveryTypeAndK) {
  for (const Scalar type : {kFloat16, kBfloat16, kFloat32})
    for (const Quantization quantization : {kRow, kBlock})
      for (const int k : {1, 8, 93, 128, 136, 1234, 4104})
        check_quantizer({5, k, type, quantization});
}

TEST(Quantizer, SharesAFewLongRowsAmongBlocks) {
  check_quantizer({1, 28672, kBfloat16, kRow});
  check_quantizer({3, 8960, kFloat16, kRow});
}

TEST(Quantizer, RereadsRowsThatOutgrowTheRegisters) {
  check_quantizer({1, 65536 + 1032, kFloat16, kRow});
  check_quantizer({1, 16384 + 1031, kFloat32, kRow});
}

TEST(Quantizer, FillsItsRegistersWhenRowsAreMany) {
  check_quantizer({1031, 2048, kBfloat16, kBlock});
  check_quantizer({2049, 1536, kFloat16, kRow});
}

TEST(Quantizer, FollowsATableOfColumns) {
  for (const int k : {100, 512}) check_quantizer({3, k, kBfloat16, kRow, true});
}

TEST(GatherCodes, TakesPackedCodesThroughATable) {
  constexpr int kRows = 3, kWidth = 128;
  const auto packed = [](int column) { return column - column % 16 + byte_of_column(column % 16); };
  const std::vector<int8_t> codes = random_codes(kRows * kWidth, 1);
  std::vector<int32_t> columns(2 * kWidth);
  std::vector<int8_t> expected(kRows * columns.size());
  for (int i = 0; i < 2 * kWidth; ++i) {
    columns[i] = i % 3 ? i * 37 % kWidth : -1;
    for (int row = 0; row < kRows && columns[i] >= 0; ++row)
      expected[row * 2 * kWidth + packed(i)] = codes[row * kWidth + packed(columns[i])];
  }
  const DeviceArray from(codes);
  const DeviceArray table(columns);
  const DeviceArray<int8_t> to(expected.size());
  gather_codes({{from.data(), kWidth, 1, kInt8},
                true,
                to.data(),
                true,
                kRows,
                kWidth,
                2 * kWidth,
                table.data()},
               nullptr);
  EXPECT_EQ(to.to_host(), expected);
}

TEST(Normalizer, TakesEveryWidth) {
  for (const int width : {1, 2, 4, 31, 64, 256, 1000, 4096, 8193 + 2048, 32768 + 4100})
    check_normalizer({5, {width}});
  check_normalizer({4099, {256}});
}

TEST(Normalizer, ShiftsAddsAndSaturates) {
  for (const Scalar residual : {kNone, kInt8, kInt32})
    for (const Scalar bias : {kNone, kInt8, kInt32})
      for (const int width : {77, 256}) check_normalizer({6, {width}, width % 7, residual, bias});
  check_normalizer({2, {16384 + 4100}, 1, kInt32, kInt8});
}

TEST(Normalizer, ScalesEachSegmentByItself) {
  check_normalizer({5, {1024, 256, 256}, 2, kInt8});
  check_normalizer({5, {7, 1, 300, 4}, 0, kNone, kInt32});
  check_normalizer({3, std::vector(SegmentTable::kCapacity + 5, 8)});
}

TEST(Int8Matmul, IsExactWithEveryTile) {
  for (const auto [m, n, k] :
       {Shape{1, 1, 16}, {17, 70, 1168}, {200, 1026, 336}, {65, 16383, 16}, {130, 8194, 80}}) {
    const auto a = random_codes(m * k, 1), b = random_codes(n * k, 2);
    const DeviceArray device_a(a), device_b(b);
    const DeviceArray<int32_t> sums(m * n);
    int8_matmul({{device_a.data(), k, 1, kInt8}, {device_b.data(), k, 1, kInt8}, m, n, k},
                sums.data(), nullptr);
    EXPECT_EQ(sums.to_host(), exact_product(a, b, k)) << m << " x " << n << " x " << k;
  }
}

TEST(FusedMatmul, EqualsNormalizingTheProduct) {
  for (const int width : {1, 64, 77, 256, 260, 1023, 1024})
    check_normalizer({19, {width}, 3, kInt8, kInt32, 48});
  check_normalizer({130, {256}, 1, kInt8, kNone, 32});  // too many rows for clusters
  check_normalizer({70, {64, 32}, 0, kNone, kNone, 400});
  check_normalizer({70, {256, 64, 64}, 0, kNone, kNone, 400});
  check_normalizer({3, std::vector(SegmentTable::kCapacity + 5, 8), 0, kInt32, kNone, 16});
}

TEST(FusedMatmul, TakesEveryPartOfALineOfK) {
  for (const int k : {16, 64, 80, 128, 208, 256, 272, 512, 752}) {
    check_normalizer({9, {256}, 0, kNone, kNone, k});
    check_normalizer({1, {20, 516}, 2, kNone, kInt8, k});
  }
}

TEST(FusedMatmul, TakesWideTilesWhenRowsAreMany) {
  check_normalizer({2050, {256, 300}, 4, kInt8, kInt8, 16});
  check_normalizer({2050, {64}, 0, kNone, kNone, 80});
  check_normalizer({1025, {7, 33}, 0, kInt32, kNone, 16});
  check_normalizer({2050, {128}, 1, kNone, kNone, 16});
  check_normalizer({2050, {65, 1}, 0, kNone, kNone, 16});
}

}  // namespace
}  // namespace mixgemm::test
