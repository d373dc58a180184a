// The quantizer and the normalizer against their rules, shared by the tests at every warp width.
#pragma once

#include <span>
#include <vector>

#include "core/integer.h"

namespace mixgemm::test {

struct QuantizerCase {
  int m, k;
  Scalar type;
  Quantization quantization;
  bool through_table = false;
};

void check_quantizer(const QuantizerCase& c);

struct NormalizerCase {
  int m;
  std::vector<int> widths;
  int shift = 0;
  Scalar residual = Scalar::kNone;
  Scalar bias = Scalar::kNone;
  int k = 0;  // if positive, the sums are an int8 product of this depth, and fused
};

void check_normalizer(const NormalizerCase& c);

// egg.c's rule, for one segment.
std::vector<int8_t> normalized(std::span<const int32_t> values);

// int8 values over their whole range, and a [m][k] times the transpose of b [n][k].
std::vector<int8_t> random_codes(size_t count, int seed);
std::vector<int32_t> exact_product(std::span<const int8_t> a, std::span<const int8_t> b, int k);

}  // namespace mixgemm::test
