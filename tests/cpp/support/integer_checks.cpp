#include "support/integer_checks.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

#include "device/integer.h"
#include "support/device_array.h"
#include "support/floats.h"

namespace mixgemm::test {
namespace {

float largest_magnitude(auto values) {
  double largest = 0;
  for (const double value : values) largest = std::max(largest, std::abs(value));
  return static_cast<float>(largest);
}

// An addend in both of its types, with the same values; the int32 one may also be huge.
struct Addend {
  Scalar type;
  std::vector<int8_t> bytes;
  std::vector<int32_t> values;

  Addend(Scalar type, size_t count, int seed) : type(type), bytes(random_codes(count, seed)) {
    const int factor = type == Scalar::kNone ? 0 : type == Scalar::kInt8 ? 1 : (1 << 24) - 1;
    for (const int byte : bytes) values.push_back(byte * factor);
  }
};

struct DeviceAddend {
  DeviceArray<int8_t> bytes;
  DeviceArray<int32_t> words;
  Matrix matrix;

  DeviceAddend(const Addend& addend, int n) : bytes(addend.bytes), words(addend.values) {
    if (addend.type == Scalar::kInt8) matrix = {bytes.data(), n, 1, addend.type};
    if (addend.type == Scalar::kInt32) matrix = {words.data(), n, 1, addend.type};
  }
};

// Each row has another magnitude, up to the whole of int32.
std::vector<int32_t> random_sums(int m, int n) {
  std::mt19937 random(3);
  std::vector<int32_t> sums(size_t(m) * n);
  for (size_t i = 0; i < sums.size(); ++i) sums[i] = int32_t(random()) >> i / n * 7 % 32;
  return sums;
}

}  // namespace

std::vector<int8_t> random_codes(size_t count, int seed) {
  std::mt19937 random(seed);
  std::vector<int8_t> codes(count);
  for (int8_t& code : codes) code = static_cast<int8_t>(random());
  return codes;
}

std::vector<int32_t> exact_product(std::span<const int8_t> a, std::span<const int8_t> b, int k) {
  std::vector<int32_t> sums;
  for (auto row = a.begin(); row != a.end(); row += k)
    for (auto column = b.begin(); column != b.end(); column += k)
      sums.push_back(std::inner_product(row, row + k, column, 0));
  return sums;
}

std::vector<int8_t> normalized(std::span<const int32_t> values) {
  const float scale = 127 / (largest_magnitude(values) + 1e-9f);
  std::vector<int8_t> codes;
  for (const int32_t value : values)
    codes.push_back(std::clamp(std::round(static_cast<float>(value) * scale), -127.f, 127.f));
  return codes;
}

void check_quantizer(const QuantizerCase& c) {
  SCOPED_TRACE(testing::Message() << "m " << c.m << ", k " << c.k << ", type " << int(c.type)
                                  << ", quantization " << int(c.quantization));
  std::mt19937 random(c.k);
  std::normal_distribution<double> normal;
  const int bytes = size_of(c.type), padded_k = round_up(c.k + c.through_table * 40, kChunkDepth);
  std::vector<uint8_t> x(size_t(c.m) * c.k * bytes);
  for (size_t i = 0; i < x.size(); i += bytes) store(&x[i], normal(random), c.type);
  std::vector<int32_t> columns(padded_k, -1);
  std::iota(columns.begin(), columns.begin() + c.k, 0);
  if (c.through_table) std::shuffle(columns.begin(), columns.end(), random);

  const bool in_blocks = c.quantization == Quantization::kBlock;
  const int span = in_blocks ? kChunkDepth : padded_k;
  const int scale_stride = in_blocks ? block_scale_stride(c.m) : c.m;
  std::vector<int8_t> codes(size_t(c.m) * padded_k);
  std::vector<float> scales(padded_k / span * scale_stride);
  for (int row = 0; row < c.m; ++row) {
    std::vector<float> values;
    for (const int column : columns)
      values.push_back(column < 0 ? 0 : load(&x[(size_t(row) * c.k + column) * bytes], c.type));
    for (int first = 0; first < padded_k; first += span) {
      const float largest = largest_magnitude(std::span(values).subspan(first, span));
      scales[first / span * scale_stride + row] = largest / 127;
      for (int i = first; i < first + span; ++i) {
        const volatile float scaled = 127 * (values[i] / largest);  // rounded before the sum
        codes[size_t(row) * padded_k + i - i % 16 + byte_of_column(i % 16)] =
            std::floor(scaled + 0.5f);
      }
    }
  }

  const DeviceArray device_x(x);
  const DeviceArray table(columns);
  const DeviceArray<int8_t> device_codes(codes.size());
  const DeviceArray<float> device_scales(scales.size());
  quantize_activations({{device_x.data(), c.k, 1, c.type},
                        c.m,
                        c.k,
                        padded_k,
                        c.quantization,
                        device_codes.data(),
                        device_scales.data(),
                        c.through_table ? table.data() : nullptr},
                       nullptr);
  EXPECT_EQ(device_codes.to_host(), codes);
  EXPECT_EQ(device_scales.to_host(), scales);
}

void check_normalizer(const NormalizerCase& c) {
  const int n = std::reduce(c.widths.begin(), c.widths.end());
  SCOPED_TRACE(testing::Message() << "m " << c.m << ", n " << n << ", k " << c.k);
  const auto a = random_codes(c.m * c.k, 1), b = random_codes(n * c.k, 2);
  const std::vector<int32_t> sums = c.k ? exact_product(a, b, c.k) : random_sums(c.m, n);
  const Addend residual(c.residual, sums.size(), 4), bias(c.bias, n, 5);

  std::vector<int8_t> codes;
  std::vector<float> scales;
  for (size_t at = 0; at < sums.size();) {
    for (const int width : c.widths) {
      std::vector<int32_t> values;
      for (const size_t end = at + width; at < end; ++at)
        values.push_back(std::clamp<int64_t>(
            int64_t{sums[at] >> c.shift} + residual.values[at] + bias.values[at % n], INT32_MIN,
            INT32_MAX));
      std::ranges::copy(normalized(values), std::back_inserter(codes));
      scales.push_back(largest_magnitude(values) / 127);
    }
  }

  const DeviceAddend device_residual(residual, n), device_bias(bias, n);
  const DeviceArray<int8_t> device_codes(codes.size());
  const DeviceArray<float> device_scales(scales.size());
  const Normalization normalization{
      device_codes.data(),    device_scales.data(), n, int(c.widths.size()), c.shift,
      device_residual.matrix, device_bias.matrix};
  const DeviceArray device_a(a), device_b(b);
  const DeviceArray device_sums(sums);
  if (c.k)
    normalized_matmul({{device_a.data(), c.k, 1, Scalar::kInt8},
                       {device_b.data(), c.k, 1, Scalar::kInt8},
                       c.m,
                       n,
                       c.k},
                      normalization, c.widths, nullptr);
  else
    normalize({device_sums.data(), n, 1, Scalar::kInt32}, c.m, normalization, c.widths, nullptr);
  EXPECT_EQ(device_codes.to_host(), codes);
  EXPECT_EQ(device_scales.to_host(), scales);
}

}  // namespace mixgemm::test
