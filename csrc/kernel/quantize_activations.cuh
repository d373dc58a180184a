// Quantizes activations to int8 or E4m3. A span is a row, or a block of 128 in one.
#pragma once

#include <type_traits>

#include "arch/half.cuh"
#include "arch/pdl.cuh"
#include "core/integer.h"
#include "threadblock/team.cuh"
#include "warp/quantize.cuh"

namespace mixgemm {

// The 16 columns of one MMA step, held as they lie in memory.
template <class T>
struct ActivationStep {
  static constexpr int kVectorValues = sizeof(Word4) / sizeof(T);
  static constexpr int kVectors = kStepDepth / kVectorValues;

  Word4 vectors[kVectors];

  __device__ uint32_t word(int index) const { return vectors[index / 4][index % 4]; }

  __device__ auto pair(int index) const {
    if constexpr (std::is_same_v<T, float>)
      return Float2{arch::as_float(word(2 * index)), arch::as_float(word(2 * index + 1))};
    else
      return word(index);
  }

  __device__ uint32_t largest_bits() const {
    uint32_t largest = 0;
    if constexpr (std::is_same_v<T, float>) {
#pragma unroll
      for (int i = 0; i < kStepDepth; ++i) largest = max(largest, word(i) & 0x7fffffff);
      return largest;
    } else {
      largest = word(0);
#pragma unroll
      for (int i = 1; i < kStepDepth / 2; ++i)
        largest = arch::max_magnitude_pairs<T>(largest, word(i));
      const Float2 pair = arch::unpack_pair<T>(largest);
      return max(magnitude_bits(pair[0]), magnitude_bits(pair[1]));
    }
  }

  template <class Code>
  __device__ static auto quantizer(uint32_t largest) {
    if constexpr (std::is_same_v<T, float> && std::is_same_v<Code, int8_t>)
      return FloatQuantizer(largest);
    else
      return PairQuantizerTo<Code>(largest, kScalarOf<T>);
  }

  template <class Rule>
  __device__ Word4 codes(const Rule& rule) const {
    Word4 words;
#pragma unroll
    for (int t = 0; t < 4; ++t) words[t] = rule.codes(pair(t), pair(t + 4));
    return words;
  }
};

// Reads a span of a row that is whole, aligned 16-byte vectors.
template <class T>
class VectorReader {
 public:
  using Step = ActivationStep<T>;
  static constexpr int kHeld = 8 / Step::kVectors;  // 32 registers

  __device__ VectorReader(const QuantizeProblem& problem, int64_t row, int first, int columns)
      : vectors_(reinterpret_cast<const Word4*>(&problem.x.at<T>(row, 0) + first)),
        count_(min(columns, problem.k - first) / Step::kVectorValues) {}

  __device__ Step read(int index) const {
    const Word4* from = vectors_ + index * Step::kVectors;
    Step step{};
#pragma unroll
    for (int i = 0; i < Step::kVectors; ++i)
      if (index * Step::kVectors + i < count_) step.vectors[i] = from[i];
    return step;
  }

 private:
  const Word4* vectors_;
  int count_;
};

// Reads value by value: any strides, any K, and through a table of columns.
template <class T>
class GatherReader {
 public:
  using Step = ActivationStep<float>;
  static constexpr int kHeld = 1;

  __device__ GatherReader(const QuantizeProblem& problem, int64_t row, int first, int columns)
      : problem_(problem), row_(&problem.x.at<T>(row, 0)), first_(first), end_(first + columns) {}

  __device__ Step read(int index) const {
    Step step{};
    const int first = first_ + index * kStepDepth;
    if (first >= end_) return step;
    int columns[kStepDepth];
#pragma unroll
    for (int i = 0; i < kStepDepth; ++i)
      columns[i] = problem_.columns ? problem_.columns[first + i] : first + i;
#pragma unroll
    for (int i = 0; i < kStepDepth; ++i) {
      const bool exists = columns[i] >= 0 && columns[i] < problem_.k;
      const T value = exists ? row_[columns[i] * problem_.x.column_stride] : T{};
      step.vectors[i / 4][i % 4] = arch::as_bits(widen(value));
    }
    return step;
  }

 private:
  __device__ static float widen(T value) {
    if constexpr (std::is_floating_point_v<T>)
      return static_cast<float>(value);
    else
      return arch::unpack_pair<T>(value.bits)[0];
  }

  const QuantizeProblem& problem_;
  const T* row_;
  int first_, end_;
};

// Encoding costs many times what measuring does. So while SMs are idle, gridDim.y blocks (a power
// of two) all measure a row, and take turns to encode this many steps: a warp for each scheduler.
inline constexpr int kStepsPerTurn = 128;

template <class Reader, class Code>
struct ActivationSpan {
  using Piece = typename Reader::Step;
  using Rule = decltype(Piece::template quantizer<Code>(0));
  static constexpr int kHeld = Reader::kHeld;

  Reader reader;
  Word4* codes;
  int pieces;

  __device__ Piece load(int index) const { return reader.read(index); }
  __device__ uint32_t measure(const Piece& step, int) const { return step.largest_bits(); }
  __device__ Rule encoder(uint32_t largest) const {
    return Piece::template quantizer<Code>(largest);
  }

  __device__ void store(const Piece& step, unsigned index, const Rule& rule) const {
    if ((index / kStepsPerTurn & (gridDim.y - 1)) == blockIdx.y) codes[index] = step.codes(rule);
  }
};

struct QuantizeParams {
  QuantizeProblem problem;
  TeamLayout layout;
  int span_steps;
};

template <class Reader, class Code>
__global__ void __launch_bounds__(kMaxTeamThreads)
    quantize_activations_kernel(const __grid_constant__ QuantizeParams params) {
  arch::pdl_trigger();
  const QuantizeProblem& problem = params.problem;
  const Team team(params.layout.team_bits);
  const SpanPlace place(team, params.layout.spans_per_row);
  const bool has_work = place.row < problem.m;
  const int64_t row = has_work ? place.row : 0;
  const int first = place.index * kChunkDepth, steps = has_work ? params.span_steps : 0;
  const ActivationSpan<Reader, Code> span{
      Reader(problem, row, first, steps * kStepDepth),
      reinterpret_cast<Word4*>(problem.codes + row * problem.padded_k + first), steps};

  arch::pdl_wait();
  const uint32_t largest = encode_span(span, team);

  if (!has_work || team.rank() != 0 || blockIdx.y != 0) return;
  const int stride =
      problem.quantization == Quantization::kBlock ? block_scale_stride(problem.m) : problem.m;
  float* scales = problem.scales + int64_t{place.index} * stride;
  scales[place.row] = quantizer_scale<Code>(largest);
  if (place.row != problem.m - 1) return;
#pragma unroll 1
  for (int padding = problem.m; padding < stride; ++padding) scales[padding] = 0;
}

}  // namespace mixgemm
