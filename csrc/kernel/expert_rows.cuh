// The kernels that bring rows into the experts' order, and back into the tokens'.
#pragma once

#include "arch/pdl.cuh"
#include "core/routing.h"
#include "kernel/elements.cuh"
#include "warp/expert_ids.cuh"

namespace mixgemm {

inline constexpr int kRun = 8;  // 16-bit values in a vector

// A thread reads one vector, once. PDL is triggered after the wait, so that the product which
// follows finds the routing ready.
static __global__ void scatter_rows_kernel(const __grid_constant__ ScatterRows p) {
  const int token = p.vectors.quotient(global_thread());
  const int vector = p.vectors.remainder(global_thread());
  arch::pdl_wait();
  arch::pdl_trigger();
  if (token >= p.tokens) return;
  const uint16_t* from = p.from + token * p.from_stride + vector * kRun;
  Word4 words = {};
  if (p.aligned) {
    words = *reinterpret_cast<const Word4*>(from);
  } else {
#pragma unroll
    for (int i = 0; i < kRun; ++i)
      if (vector * kRun + i < p.words) words[i / 2] |= uint32_t{from[i]} << i % 2 * 16;
  }
  constexpr int kBatch = 8;
#pragma unroll 1
  for (int first = 0; first < p.top_k; first += kBatch) {
    int places[kBatch];
#pragma unroll
    for (int i = 0; i < kBatch; ++i)
      places[i] = first + i < p.top_k ? p.places[token * p.top_k + first + i] : -1;
#pragma unroll
    for (int i = 0; i < kBatch; ++i)
      if (places[i] >= 0) p.to[int64_t{places[i]} * p.vectors.value() + vector] = words;
  }
}

template <class T>
__device__ inline void permute_row(const PermuteColumns& p, int64_t row, const int32_t* columns) {
  const auto place = [](int column) {
    return sizeof(T) > 1 ? column : column / kStepDepth * kStepDepth + byte_of_column(column % 16);
  };
  for (int column = threadIdx.x; column < p.width; column += kElementThreads)
    static_cast<T*>(p.to)[row * p.width + place(column)] =
        columns[column] < 0 ? 0 : p.x.at<const T>(row, place(columns[column]));
}

// A block takes a row.
static __global__ void permute_columns_kernel(const __grid_constant__ PermuteColumns p) {
  arch::pdl_wait();
  arch::pdl_trigger();
  const int expert = p.row_experts[blockIdx.x], bytes = size_of(p.x.type);
  if (expert < 0) return;
  const int32_t* columns = p.columns + expert * p.expert_bytes / 4;
  if (bytes == 1) permute_row<uint8_t>(p, blockIdx.x, columns);
  if (bytes == 2) permute_row<uint16_t>(p, blockIdx.x, columns);
  if (bytes == 4) permute_row<uint32_t>(p, blockIdx.x, columns);
  if (bytes == 8) permute_row<uint64_t>(p, blockIdx.x, columns);
}

// Some of a token's choices. The loads bypass L1, so that they are also right before the PDL wait.
struct ChoiceBatch {
  static constexpr int kSize = 8;

  int rows[kSize];  // of the products, or -1
  uint32_t weights[kSize];

  __device__ ChoiceBatch(const SumChoices& p, int token, int first) {
    const volatile int32_t* places = p.places;
#pragma unroll
    for (int i = 0; i < kSize; ++i) {
      rows[i] = -1, weights[i] = 0;
      if (first + i >= p.top_k) continue;
      const int choice = token * p.top_k + first + i;
      rows[i] = places ? places[choice] : p.ids.checked(load_id(p.ids, choice)) < 0 ? -1 : choice;
      weights[i] = load_bits(p.weights.data, p.weights.index(token, first + i), p.weights.type);
    }
  }
};

// Adds one run of each of the batch's products to `sums`, in the order of the choices.
template <class T>
__device__ inline void add_choices(const SumChoices& p, const ChoiceBatch& batch, int column,
                                   float (&sums)[kRun]) {
  using Run = Vector<uint32_t, kRun * sizeof(T) / 4>;
  Run runs[ChoiceBatch::kSize] = {};
#pragma unroll
  for (int i = 0; i < ChoiceBatch::kSize; ++i)
    if (batch.rows[i] >= 0)
      runs[i] = *reinterpret_cast<const Run*>(&p.products.at<T>(batch.rows[i], column));
#pragma unroll
  for (int i = 0; i < ChoiceBatch::kSize; ++i) {
    if (batch.rows[i] < 0) continue;
    const float weight = to_float(batch.weights[i], p.weights.type);
#pragma unroll
    for (int c = 0; c < kRun; ++c) {
      float value;
      if constexpr (sizeof(T) == 4)
        value = arch::as_float(runs[i][c]);
      else
        value = arch::unpack_pair<T>(runs[i][c / 2])[c % 2];
      sums[c] = arch::multiply_add(weight, value, sums[c]);
    }
  }
}

// A thread makes one run of the output. The routing is older than the kernel before this one, which
// triggers PDL only after its own wait, so the first of it is read early.
template <class T>
__global__ void sum_choices_kernel(const __grid_constant__ SumChoices p) {
  const int token = p.runs.quotient(global_thread());
  const int column = p.runs.remainder(global_thread()) * kRun;
  ChoiceBatch batch(p, min(token, p.tokens - 1), 0);
  arch::pdl_wait();
  arch::pdl_trigger();
  if (token >= p.tokens) return;
  float sums[kRun] = {};
#pragma unroll 1
  for (int next = ChoiceBatch::kSize;; next += ChoiceBatch::kSize) {
    add_choices<T>(p, batch, column, sums);
    if (next >= p.top_k) break;
    batch = ChoiceBatch(p, token, next);
  }

  const Epilogue& e = p.epilogue;
  const int64_t index = token * e.out_stride + column;
#pragma unroll
  for (int c = 0; c < kRun; ++c)
    if (e.residual && column + c < p.width)
      sums[c] += load_float(e.residual, token * e.residual_stride + column + c, e.residual_type);
  if (p.aligned) {
    Word4 words;
#pragma unroll
    for (int c = 0; c < kRun; c += 2) words[c / 2] = pack_pair(sums[c], sums[c + 1], e.out_type);
    *reinterpret_cast<Word4*>(static_cast<uint16_t*>(e.out) + index) = words;
    return;
  }
#pragma unroll
  for (int c = 0; c < kRun; ++c)
    if (column + c < p.width) store_float(e.out, index + c, e.out_type, sums[c]);
}

}  // namespace mixgemm
