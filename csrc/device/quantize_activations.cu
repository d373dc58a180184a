#include <stdexcept>

#include "device/integer.h"
#include "device/spans.cuh"
#include "kernel/gather_codes.cuh"
#include "kernel/quantize_activations.cuh"
#include "kernel/widen_codes.cuh"

namespace mixgemm {
namespace {

template <class Reader>
void quantize_with(const QuantizeProblem& problem, arch::Stream stream) {
  const int span = problem.quantization == Quantization::kBlock ? kChunkDepth : problem.padded_k;
  const int steps = span / kStepDepth;
  auto [layout, launch] =
      plan_teams(problem.m, problem.padded_k / span, steps, Reader::kHeld, stream);
  const unsigned turns = min(ceil_div(steps, kStepsPerTurn), 16);
  while (launch.grid.y < turns && launch.grid.x <= kFullGrid / 2 / launch.grid.y)
    launch.grid.y *= 2;
  const QuantizeParams params{problem, layout, steps};
  if (problem.code_type == Scalar::kE4m3)
    arch::launch<quantize_activations_kernel<Reader, E4m3>>(launch, params);
  else
    arch::launch<quantize_activations_kernel<Reader, int8_t>>(launch, params);
}

template <class T>
void quantize_type(const QuantizeProblem& problem, arch::Stream stream) {
  constexpr int kCount = ActivationStep<T>::kVectorValues;
  if (!problem.columns && problem.k % kCount == 0 && has_vectors(problem.x, kCount))
    quantize_with<VectorReader<T>>(problem, stream);
  else
    quantize_with<GatherReader<T>>(problem, stream);
}

}  // namespace

void quantize_activations(const QuantizeProblem& problem, arch::Stream stream) {
  switch (problem.x.type) {
    case Scalar::kFloat16:
      return quantize_type<Half>(problem, stream);
    case Scalar::kBfloat16:
      return quantize_type<Bfloat16>(problem, stream);
    case Scalar::kFloat32:
      return quantize_type<float>(problem, stream);
    case Scalar::kFloat64:
      return quantize_with<GatherReader<double>>(problem, stream);
    default:
      throw std::invalid_argument("only floating-point activations can be quantized");
  }
}

void widen_codes(const WidenProblem& problem, arch::Stream stream) {
  const unsigned rows = problem.m, parts = ceil_div(problem.k / kStepDepth, kWidenThreads);
  const arch::Launch launch{.grid = {rows, min(parts, ceil_div(16u * kFullGrid, problem.m))},
                            .threads = kWidenThreads,
                            .stream = stream,
                            .pdl = true};
  if (problem.code_type == Scalar::kE4m3)
    arch::launch<widen_codes_kernel<E4m3>>(launch, problem);
  else
    arch::launch<widen_codes_kernel<int8_t>>(launch, problem);
}

void gather_codes(const GatherProblem& problem, arch::Stream stream) {
  const unsigned across = ceil_div(problem.width, kGatherThreads);
  const unsigned down = min<int64_t>(problem.m, ceil_div(16u * kFullGrid, across));
  arch::launch<gather_codes_kernel>(
      {.grid = {across, down}, .threads = kGatherThreads, .stream = stream}, problem);
}

}  // namespace mixgemm
