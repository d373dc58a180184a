// Expands a packed weight to floating point. A value is (code - zero) * scale + offset, or for
// float codes value(code) * scale * global scale. Each operation is rounded to float32 as on the
// host, and the result once more to its own type.
#pragma once

#include "arch/pdl.cuh"
#include "core/expansion.h"
#include "kernel/channel_slot.cuh"
#include "kernel/code_units.cuh"
#include "kernel/elements.cuh"

namespace mixgemm {

inline constexpr int kExpandThreads = 128;
inline constexpr int kAnyWeight = 0;  // in place of the bits of plain integers
// Per thread, to spread the cost of finding its group. The general kernel's code is long already.
template <int Bits>
inline constexpr int kExpandPairs = Bits == kAnyWeight ? 2 : 4;
inline constexpr int kScatterThreads = 512;
inline constexpr int kScatterColumns = 8192;  // 64 KB of shared memory for a pair of channels

using Octet = Vector<float, kOctetColumns>;

constexpr bool has_plain_integers(const PackedWeight& weight) {
  return weight.code_type == CodeType::kInt && weight.format.kind == RecordKind::kPlanes;
}

// Entries first to first + Count of a plane, in one load.
template <int Count>
__device__ inline Vector<float, Count> load_entries(const void* plane, unsigned first, Scalar type,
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
// Unless `Bits` is kAnyWeight, the codes are integers of that width, and the records are planes.
template <int Bits, int Pairs>
class PackedOctets {
 public:
  __device__ PackedOctets(const WeightExpansion& e, unsigned first_pair, unsigned column)
      : type_(Bits == kAnyWeight ? e.weight.code_type : CodeType::kInt),
        octet_(column / kOctetColumns % 2) {
    const PackedWeight& weight = e.weight;
    const int bits = Bits == kAnyWeight ? weight.bits : Bits;
#pragma unroll
    for (int i = 0; i < Pairs; ++i) {
      codes_[i] = PairStep(bits, type_);
      codes_[i].load(weight.codes, weight, first_pair + i, column / kStepDepth);
    }

    const RecordFormat& format = weight.format;
    const unsigned group = e.group_size.quotient(column), first = first_pair % kStripPairs * 2;
    const uint8_t* record = weight.records + first_pair / kStripPairs * e.strip_record_bytes +
                            uint64_t{group} * e.record_bytes;
    zeros_ = load_entries<2 * Pairs>(record + format.zeros_at(), first, format.zeros,
                                     format.default_zero(bits));
    // Adding -0 changes nothing, not even the sign of a zero.
    offsets_ = load_entries<2 * Pairs>(record + format.offsets_at(), first, format.offsets, -0.f);
    for (int i = 0; i < 2 * Pairs; ++i) global_scales_[i] = 1;
    if (Bits == kAnyWeight && !has_plain_integers(weight))
      load_by_slot(weight, 2 * first_pair, group, column);
    else if (weight.group_size)
      scales_ = load_entries<2 * Pairs>(record, first, format.scales, 1);
    else
      scales_ = load_entries<2 * Pairs>(weight.channel_scales, 2 * first_pair, Scalar::kFloat32, 1);
  }

  __device__ Octet values(int pair, int half) const {
    const int slot = 2 * pair + half;
    Octet values;
#pragma unroll
    for (int i = 0; i < kOctetColumns; ++i) {
      const float level = type_ == CodeType::kInt
                              ? arch::add(codes_[pair].integer(half, octet_, i), -zeros_[slot])
                              : float_code_value(codes_[pair].code(half, octet_, i), type_);
      values[i] = arch::add(arch::multiply(level, scales_[slot]), offsets_[slot]);
      if constexpr (Bits == kAnyWeight) values[i] = arch::multiply(values[i], global_scales_[slot]);
    }
    return values;
  }

 private:
  __device__ void load_by_slot(const PackedWeight& weight, int first_slot, int group, int column) {
    if (type_ != CodeType::kInt) {
#pragma unroll
      for (int i = 0; i < 2 * Pairs; ++i) {
        const ChannelSlot slot(weight, first_slot + i);
        scales_[i] = slot.float_code_scale(group), global_scales_[i] = slot.global_scale();
      }
      return;
    }
    const int sub_group = column % kSuperGroupDepth / weight.format.sub_group_size;
#pragma unroll
    for (int i = 0; i < 2 * Pairs; ++i) {
      const ChannelSlot slot(weight, first_slot + i);
      scales_[i] = slot.super_entry(group, kScales) * slot.sub_entry(group, sub_group, kScales);
      if (weight.format.offset_bits)
        offsets_[i] =
            slot.super_entry(group, kOffsets) * slot.sub_entry(group, sub_group, kOffsets);
    }
  }

  PairStep codes_[Pairs];
  Vector<float, 2 * Pairs> scales_, zeros_, offsets_, global_scales_;
  CodeType type_;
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

template <class T>
__device__ inline void store_whole_octet(const WeightExpansion& e, int row, int column,
                                         const Octet& values) {
  Word4 pairs;
  for (int i = 0; i < 4; ++i) pairs[i] = arch::pack_pair<T>(values[2 * i], values[2 * i + 1]);
  reinterpret_cast<Word4&>(static_cast<T*>(e.out.data)[row * e.out.row_stride + column]) = pairs;
}

// Neighbouring threads take neighbouring octets, so each store of a warp is one contiguous run.
// Unless `Bits` is kAnyWeight, the rows of out are whole, aligned octets of T.
template <int Bits, class T = void>
__global__ void __launch_bounds__(kExpandThreads)
    expand_weight_kernel(const __grid_constant__ WeightExpansion e) {
  // A multiple that the compiler can see lets the pairs share the work on their addresses.
  const int first_pair =
      (e.first_pair / kExpandPairs<Bits> + e.column_blocks.quotient(blockIdx.x)) *
      kExpandPairs<Bits>;
  const int column =
      (e.column_blocks.remainder(blockIdx.x) * kExpandThreads + threadIdx.x) * kOctetColumns;
  arch::pdl_wait();
  arch::pdl_trigger();
  if (column >= e.k) return;
  const PackedOctets<Bits, kExpandPairs<Bits>> octets(e, first_pair, column);
#pragma unroll
  for (int slot = 0; slot < 2 * kExpandPairs<Bits>; ++slot)
    if (const int row = row_of(e, first_pair + slot / 2, slot % 2); row >= 0) {
      if constexpr (Bits == kAnyWeight)
        store_octet(e, row, column, octets.values(slot / 2, slot % 2));
      else
        store_whole_octet<T>(e, row, column, octets.values(slot / 2, slot % 2));
    }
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
