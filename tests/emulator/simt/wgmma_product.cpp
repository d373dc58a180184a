// Every input is widened to float32, which holds even the sum of 32 int8 products exactly. Vectors
// run down the rows, so only the small A operand is transposed.
#include "simt/wgmma_product.h"

#include <immintrin.h>

namespace mixgemm::emulator {
namespace {

using enum WgmmaInput;

constexpr int kColumnsAtOnce = 4;  // Their eight vectors of sums hide an FMA's latency.

template <WgmmaInput Input>
constexpr int kDepth = Input == kFloat16 || Input == kBfloat16 ? 16 : 32;

// Shifted into a float16's place, an e4m3 has 2^-8 of its value, subnormals included.
__m256 widen_e4m3(__m128i bytes) {
  const __m128i shifted = _mm_slli_epi16(_mm_cvtepi8_epi16(bytes), 7);
  const __m128i magnitude_bits = _mm_set1_epi16(0x3f80);
  const __m128i is_nan = _mm_cmpeq_epi16(shifted & magnitude_bits, magnitude_bits);
  return _mm256_cvtph_ps(_mm_andnot_si128(_mm_set1_epi16(0x4000), shifted) | is_nan) * 256;
}

// Elements 8i to 8i + 7.
template <WgmmaInput Input>
__m256 widen_eight(const WgmmaDepth& from, int i) {
  if constexpr (kDepth<Input> == 16) {
    const __m128i halves = _mm_loadu_si128(reinterpret_cast<const __m128i*>(&from) + i);
    if constexpr (Input == kFloat16) return _mm256_cvtph_ps(halves);
    return _mm256_castsi256_ps(_mm256_slli_epi32(_mm256_cvtepu16_epi32(halves), 16));
  } else {
    const __m128i bytes = _mm_loadu_si64(reinterpret_cast<const uint64_t*>(&from) + i);
    if constexpr (Input == kE4m3) return widen_e4m3(bytes);
    return _mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(bytes));
  }
}

template <WgmmaInput Input>
void widen(const WgmmaDepth& from, float* to) {
  for (int i = 0; i < kDepth<Input> / 8; ++i)
    _mm256_storeu_ps(to + 8 * i, widen_eight<Input>(from, i));
}

template <WgmmaInput Input>
void accumulate(uint32_t* eight_rows, __m256 sums) {
  if constexpr (Input == kInt8) {
    auto* to = reinterpret_cast<__m256i*>(eight_rows);
    _mm256_storeu_si256(to, _mm256_add_epi32(_mm256_loadu_si256(to), _mm256_cvtps_epi32(sums)));
  } else {
    auto* to = reinterpret_cast<float*>(eight_rows);
    _mm256_storeu_ps(to, _mm256_loadu_ps(to) + sums);
  }
}

// Sanitizers would make this the slowest part of their tests, and it touches no kernel's memory.
template <WgmmaInput Input>
[[gnu::target("fma"), gnu::flatten, gnu::no_sanitize("address", "undefined")]] void add_product(
    const Word4 (&fragments)[32], const WgmmaDepth* b, WgmmaColumn* accumulators, int width) {
  float a[kDepth<Input>][16];
  for (int row = 0; row < 16; ++row) {
    WgmmaDepth words;
    for (int i = 0; i < 8; ++i)
      words[i / 4][i % 4] = fragments[row % 8 * 4 + i % 4][i / 4 * 2 + row / 8];
    float values[kDepth<Input>];
    widen<Input>(words, values);
    for (int k = 0; k < kDepth<Input>; ++k) a[k][row] = values[k];
  }

  for (int first = 0; first < width; first += kColumnsAtOnce) {
    float columns[kColumnsAtOnce][kDepth<Input>];
    for (int j = 0; j < kColumnsAtOnce; ++j) widen<Input>(b[first + j], columns[j]);
    __m256 sums[2 * kColumnsAtOnce] = {};
    for (int k = 0; k < kDepth<Input>; ++k) {
#pragma GCC unroll 8
      for (int i = 0; i < 2 * kColumnsAtOnce; ++i)
        sums[i] = _mm256_fmadd_ps(_mm256_loadu_ps(&a[k][i % 2 * 8]),
                                  _mm256_set1_ps(columns[i / 2][k]), sums[i]);
    }
#pragma GCC unroll 8
    for (int i = 0; i < 2 * kColumnsAtOnce; ++i)
      accumulate<Input>(&accumulators[first + i / 2][i % 2 * 8], sums[i]);
  }
}

}  // namespace

void add_wgmma_product(WgmmaInput input, const Word4 (&a)[32], const WgmmaDepth* b,
                       WgmmaColumn* accumulators, int width) {
  constexpr decltype(&add_product<kFloat16>) kByInput[] = {
      add_product<kFloat16>, add_product<kBfloat16>, add_product<kInt8>, add_product<kE4m3>};
  kByInput[static_cast<int>(input)](a, b, accumulators, width);
}

}  // namespace mixgemm::emulator
