// Expands a packed weight to floating point. A value is (code - zero) * scale + offset, with each
// operation rounded to float32 as on the host, and is then rounded once to the result's type.
#pragma once

#include "core/expansion.h"
#include "kernel/code_units.cuh"
#include "kernel/elements.cuh"

namespace mixgemm {

inline constexpr int kExpandThreads = 128;
inline constexpr int kExpandPairs = 4;  // per thread, to spread the cost of finding its group
inline constexpr int kScatterThreads = 512;
inline constexpr int kScatterColumns = 8192;  // 64 KB of shared memory for a pair of channels

using Octet = Vector<float, kOctetColumns>;

// Entries first to first + Count of a plane, in one load.
template <int Count>
__device__ inline Vector<float, Count> load_entries(const void* plane, int first, Scalar type,
                                                    float absent) {
  Vector<float, Count> entries;
  if (type == Scalar::kFloat32) {
    entries = static_cast<const Vector<float, Count>*>(plane)[first / Count];
  } else if (type == Scalar::kUint8) {
    const auto bytes = static_cast<const Vector<uint8_t, Count>*>(plane)[first / Count];
    for (int i = 0; i < Count; ++i) entries[i] = bytes[i];
  } else if (type == Scalar::kNone) {
    for (int i = 0; i < Count; ++i) entries[i] = absent;
  } else {
    const auto pairs = static_cast<const Vector<uint32_t, Count / 2>*>(plane)[first / Count];
    for (int i = 0; i < Count; ++i) entries[i] = unpack_pair(pairs[i / 2], type)[i % 2];
  }
  return entries;
}

// Eight packed columns of neighbouring pairs. All loads are issued before any value is needed.
template <int Bits, int Pairs>
class PackedOctets {
 public:
  __device__ PackedOctets(const WeightExpansion& e, int first_pair, int column)
      : octet_(column / kOctetColumns % 2) {
    const PackedWeight& weight = e.weight;
#pragma unroll
    for (int i = 0; i < Pairs; ++i)
      codes_[i] = PairStep<Bits>::load(weight.codes, weight, first_pair + i, column / kStepDepth);

    const RecordFormat& format = weight.format;
    const int strip = first_pair / kStripPairs, first = first_pair % kStripPairs * 2;
    const uint8_t* record = weight.records + strip * weight.strip_record_bytes() +
                            int64_t{e.group_size.quotient(column)} * format.bytes();
    scales_ = weight.group_size ? load_entries<2 * Pairs>(record, first, format.scales, 1)
                                : load_entries<2 * Pairs>(weight.channel_scales, 2 * first_pair,
                                                          Scalar::kFloat32, 1);
    zeros_ = load_entries<2 * Pairs>(record + format.zeros_at(), first, format.zeros,
                                     format.default_zero(Bits));
    // Adding -0 changes nothing, not even the sign of a zero.
    offsets_ = load_entries<2 * Pairs>(record + format.offsets_at(), first, format.offsets, -0.f);
  }

  __device__ Octet values(int pair, int half) const {
    const int slot = 2 * pair + half;
    Octet values;
#pragma unroll
    for (int i = 0; i < kOctetColumns; ++i) {
      const float level = arch::add(codes_[pair].get(half, octet_, i), -zeros_[slot]);
      values[i] = arch::add(arch::multiply(level, scales_[slot]), offsets_[slot]);
    }
    return values;
  }

 private:
  PairStep<Bits> codes_[Pairs];
  Vector<float, 2 * Pairs> scales_, zeros_, offsets_;
  int octet_;
};

// The row of out that a channel goes to, or a negative number if it is not wanted.
__device__ inline int row_of(const WeightExpansion& e, int pair, int half) {
  const int row = channel_of(e.weight, pair, half) - e.first_row;
  return row < e.rows ? row : -1;
}

__device__ inline void store_octet(const WeightExpansion& e, int row, int column,
                                   const Octet& values) {
  if (!e.wide_stores || column + kOctetColumns > e.k) {
#pragma unroll
    for (int i = 0; i < kOctetColumns; ++i)
      if (column + i < e.k)
        store_float(e.out.data, e.out.index(row, column + i), e.out.type, values[i]);
  } else if (e.out.type == Scalar::kFloat32) {
    reinterpret_cast<Octet&>(e.out.at<float>(row, column)) = values;
  } else {
    Word4 pairs;
    for (int i = 0; i < 4; ++i) pairs[i] = pack_pair(values[2 * i], values[2 * i + 1], e.out.type);
    reinterpret_cast<Word4&>(e.out.at<uint16_t>(row, column)) = pairs;
  }
}

// Neighbouring threads take neighbouring octets, so each store of a warp is one contiguous run.
template <int Bits>
__global__ void __launch_bounds__(kExpandThreads)
    expand_weight_kernel(const __grid_constant__ WeightExpansion e) {
  const int first_pair = e.first_pair + e.column_blocks.quotient(blockIdx.x) * kExpandPairs;
  const int column =
      (e.column_blocks.remainder(blockIdx.x) * kExpandThreads + threadIdx.x) * kOctetColumns;
  if (column >= e.k) return;
  const PackedOctets<Bits, kExpandPairs> octets(e, first_pair, column);
#pragma unroll
  for (int slot = 0; slot < 2 * kExpandPairs; ++slot)
    if (const int row = row_of(e, first_pair + slot / 2, slot % 2); row >= 0)
      store_octet(e, row, column, octets.values(slot / 2, slot % 2));
}

// For act-order weights, whose columns are packed in another order. A block takes one pair and a
// window of plain columns, and restores their order in shared memory so that its stores stay wide.
template <int Bits>
__global__ void __launch_bounds__(kScatterThreads)
    expand_gathered_weight_kernel(const __grid_constant__ WeightExpansion e) {
  const int pair = e.first_pair + e.column_blocks.quotient(blockIdx.x);
  const int first_column = e.column_blocks.remainder(blockIdx.x) * kScatterColumns;
  const int width = min(round_up(e.k - first_column, kOctetColumns), int{kScatterColumns});
  float* window = reinterpret_cast<float*>(arch::shared_memory());  // [2][width]
  constexpr int kStride = kScatterThreads * kOctetColumns;

  for (int packed = threadIdx.x * kOctetColumns; packed < e.weight.k; packed += kStride) {
    const auto columns = reinterpret_cast<const Vector<int32_t, kOctetColumns>&>(e.columns[packed]);
    const PackedOctets<Bits, 1> octets(e, pair, packed);
    const Octet lower = octets.values(0, 0), upper = octets.values(0, 1);
#pragma unroll
    for (int i = 0; i < kOctetColumns; ++i)
      if (const int at = columns[i] - first_column; at >= 0 && at < width) {
        window[at] = lower[i];
        window[width + at] = upper[i];
      }
  }
  arch::sync_block();
  for (int half = 0; half < 2; ++half)
    if (const int row = row_of(e, pair, half); row >= 0)
      for (int at = threadIdx.x * kOctetColumns; at < width; at += kStride)
        store_octet(e, row, first_column + at, reinterpret_cast<Octet&>(window[half * width + at]));
}

}  // namespace mixgemm
