#include <iterator>

#include "arch/launch.h"
#include "device/routing.h"
#include "kernel/expert_rows.cuh"
#include "kernel/route.cuh"

namespace mixgemm {
namespace {

arch::Launch routing_blocks(int blocks, arch::Stream stream) {
  return {.grid = {static_cast<unsigned>(blocks)},
          .threads = kRouteThreads,
          .shared_bytes = sizeof(RouteMemory),
          .stream = stream,
          .pdl = true};
}

arch::Launch element_threads(int64_t threads, arch::Stream stream) {
  return {.grid = {static_cast<unsigned>(ceil_div(threads, kElementThreads))},
          .threads = kElementThreads,
          .stream = stream,
          .pdl = true};
}

}  // namespace

void sort_by_ids(const SortByIds& sort, arch::Stream stream) {
  const int blocks = ceil_div(sort.ids.choices, kRouteThreads) + std::size(sort.tables);
  arch::launch<sort_by_ids_kernel>(routing_blocks(blocks, stream), sort);
}

void split_by_ends(const SplitByEnds& split, arch::Stream stream) {
  constexpr int kRowsPerBlock = 32;
  const int blocks = min(ceil_div(split.m, kRowsPerBlock), arch::multiprocessors());
  arch::launch<split_by_ends_kernel>(routing_blocks(blocks, stream), split);
}

void scatter_rows(const ScatterRows& scatter, arch::Stream stream) {
  const int64_t vectors = int64_t{scatter.tokens} * scatter.vectors.value();
  arch::launch<scatter_rows_kernel>(element_threads(vectors, stream), scatter);
}

void permute_columns(const PermuteColumns& permutation, arch::Stream stream) {
  const int64_t threads = int64_t{permutation.m} * kElementThreads;
  arch::launch<permute_columns_kernel>(element_threads(threads, stream), permutation);
}

void sum_choices(const SumChoices& sum, arch::Stream stream) {
  const arch::Launch launch = element_threads(int64_t{sum.tokens} * sum.runs.value(), stream);
  if (sum.products.type == Scalar::kFloat16)
    arch::launch<sum_choices_kernel<Half>>(launch, sum);
  else if (sum.products.type == Scalar::kBfloat16)
    arch::launch<sum_choices_kernel<Bfloat16>>(launch, sum);
  else
    arch::launch<sum_choices_kernel<float>>(launch, sum);
}

}  // namespace mixgemm
