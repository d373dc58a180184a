// For main loops with 16-bit input that multiply bare codes, and then scale each group's sums.
#pragma once

#include "arch/arithmetic.cuh"
#include "core/layout.h"

namespace mixgemm {

// Unpacks codes for a group whose sums are scaled afterwards.
template <class Config>
__device__ inline auto unpacker_for(const typename Config::Scales::Record& record) {
  typename Config::Code::template ToFloat<typename Config::Element> unpack;
  if constexpr (Config::Scales::kHasZeroBytes)
    unpack.set_addends(unpack.addends_for_bytes(record.zero_bytes));
  return unpack;
}

// Adds a group's sums, scaled. Offsets and fractional zero points enter through `x_sums`.
template <class Config, int Tiles>
__device__ inline void add_group(Float4 (&into)[Tiles], const Float4 (&dots)[Tiles],
                                 const Float4 (&x_sums)[Tiles],
                                 const typename Config::Scales::Record& record,
                                 const RecordFormat& format) {
  using Record = typename Config::Scales::Record;
  const Float2 scales = record.scales(format);
#pragma unroll
  for (int i = 0; i < 4 * Tiles; ++i) {
    const int half = i % 4 / 2;
    float& sum = into[i / 4][i % 4];
    sum = arch::multiply_add(dots[i / 4][i % 4], scales[half], sum);
    if constexpr (Config::Scales::kHasOffsets) {
      float middle = 1 << (Config::kBits - 1), offset = 0;  // The unpacker subtracted the middle.
      if constexpr (Record::kHasZeros) middle -= record.zeros(format, Config::kBits)[half];
      if constexpr (Record::kHasOffsets) offset = record.offsets(format)[half];
      sum = arch::multiply_add(x_sums[i / 4][i % 4],
                               arch::multiply_add(middle, scales[half], offset), sum);
    }
  }
}

}  // namespace mixgemm
