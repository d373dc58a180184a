// Converts codes between a plain matrix and the layout of core/layout.h, in both directions.
#pragma once

#include "core/storage.h"
#include "kernel/code_units.cuh"
#include "kernel/elements.cuh"

namespace mixgemm {

// One thread's step of one pair. Threads follow the order of the packed codes.
class CodeSite {
 public:
  static constexpr int64_t count(const PackedWeight& weight) {
    return int64_t{weight.strips()} * kStripPairs * (weight.k / kStepDepth);
  }

  __device__ CodeSite(const WeightConversion& c, int64_t index) : c_(c) {
    const int atoms = c.weight.k / kAtomDepth;
    const int64_t line = index / kAtomSteps, atom = line / kStripPairs;
    pair = atom / atoms * kStripPairs + line % kStripPairs;
    step = atom % atoms * kAtomSteps + index % kAtomSteps;
  }

  // The plain code of the lower (0) or upper (1) channel, or null for padding.
  __device__ uint8_t* code(int half, int column_in_step) const {
    const int channel = channel_of(c_.weight, pair, half);
    int column = step * kStepDepth + column_in_step;
    if (c_.storage.gathered) column = c_.storage.columns(c_.base)[column];
    const bool real = channel >= 0 && column >= 0 && column < c_.k;
    return real ? &c_.codes.at<uint8_t>(channel, column) : nullptr;
  }

  int pair, step;

 private:
  const WeightConversion& c_;
};

static __global__ void pack_codes_kernel(const __grid_constant__ WeightConversion c) {
  const PackedWeight& weight = c.weight;
  if (global_thread() >= CodeSite::count(weight)) return;
  const CodeSite site(c, global_thread());
  const uint32_t padding = weight.code_type == CodeType::kInt ? 1 << (weight.bits - 1) : 0;
  PairStep codes(weight.bits, weight.code_type);
  bool invalid = false;
#pragma unroll
  for (int word = 0; word < 8; ++word) {
    const int t = word / 2, half = word % 2;
    uint32_t bytes = 0;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const uint8_t* source = site.code(half, column_of_byte(4 * t + i));
      const uint32_t code = source ? *source : padding;
      invalid |= code >> weight.bits || (weight.code_type == CodeType::kE4m3 && is_e4m3_nan(code));
      bytes |= code << 8 * i;
    }
    codes.set_word(half, t, bytes);
  }
  codes.store(c.base, weight, site.pair, site.step);
  if (invalid) *c.invalid = 1;
}

static __global__ void unpack_codes_kernel(const __grid_constant__ WeightConversion c) {
  const PackedWeight& weight = c.weight;
  if (global_thread() >= CodeSite::count(weight)) return;
  const CodeSite site(c, global_thread());
  PairStep codes(weight.bits, weight.code_type);
  codes.load(c.base, weight, site.pair, site.step);
#pragma unroll
  for (int column = 0; column < kStepDepth; ++column)
    for (int half = 0; half < 2; ++half)
      if (uint8_t* code = site.code(half, column))
        *code = codes.code(half, column / kOctetColumns, column % kOctetColumns);
}

}  // namespace mixgemm
