// Converts between plain arrays and the layout of core/layout.h, in both directions.
#pragma once

#include "core/storage.h"
#include "kernel/elements.cuh"

namespace mixgemm {

// The channel in the lower (0) or upper (1) half of a pair, or -1 for padding.
__device__ inline int channel_of(const PackedWeight& weight, int pair, int half) {
  const int channel = pair + half * weight.pairs();
  return pair < weight.pairs() && channel < weight.n ? channel : -1;
}

// Sixteen bytes of codes: one step of one pair (int4) or of one channel (int8).
class CodeUnit {
 public:
  static constexpr int64_t count(const PackedWeight& weight) {
    return weight.strips() * weight.strip_code_bytes() / sizeof(Word4);
  }

  __device__ CodeUnit(const WeightConversion& c, int64_t index) : c_(c) {
    const PackedWeight& weight = c.storage.shape;
    constexpr int kPlaneUnits = kAtomPlaneBytes / sizeof(Word4);
    const int step = index % kAtomSteps, line = index % kPlaneUnits / kAtomSteps;
    const int planes = atom_bytes(weight.bits) / kAtomPlaneBytes, atoms = weight.k / kAtomDepth;
    const int64_t plane = index / kPlaneUnits, atom = plane / planes;
    bytes_ = c.base + plane * kAtomPlaneBytes + unit_offset(line, step);
    pair_ = atom / atoms * kStripPairs + line;
    first_half_ = plane % planes;
    first_column_ = atom % atoms * kAtomDepth + step * kStepDepth;
  }

  __device__ Vector<uint8_t, 16>& bytes() const {
    return *reinterpret_cast<Vector<uint8_t, 16>*>(bytes_);
  }

  // The plain code behind a byte's field (its nibble 0 or 1, or all of it), or null for padding.
  __device__ uint8_t* code(int byte, int field) const {
    const int channel = channel_of(c_.storage.shape, pair_, first_half_ + field);
    int column = first_column_ + column_of_byte(byte);
    if (c_.storage.gathered) column = c_.storage.columns(c_.base)[column];
    const bool real = channel >= 0 && column >= 0 && column < c_.k;
    return real ? &c_.codes.at<uint8_t>(channel, column) : nullptr;
  }

 private:
  const WeightConversion& c_;
  uint8_t* bytes_;
  int pair_, first_half_, first_column_;
};

// What turns an unsigned code into its field and back: an int8 field is the code minus 128.
template <int Bits>
inline constexpr int kFieldFlip = Bits == 8 ? 0x80 : 0;

// A thread a unit.
template <int Bits>
__global__ void pack_codes_kernel(const __grid_constant__ WeightConversion c) {
  if (global_thread() >= CodeUnit::count(c.storage.shape)) return;
  const CodeUnit unit(c, global_thread());
  Vector<uint8_t, 16> bytes{};
  int all_bits = 0;
#pragma unroll
  for (int byte = 0; byte < 16; ++byte)
    for (int field = 0; field < 8 / Bits; ++field) {
      const uint8_t* source = unit.code(byte, field);
      const int code = source ? *source : 1 << (Bits - 1);
      bytes[byte] |= (code ^ kFieldFlip<Bits>) << (Bits * field);
      all_bits |= code;
    }
  unit.bytes() = bytes;
  if (all_bits >> Bits) *c.invalid = 1;
}

template <int Bits>
__global__ void unpack_codes_kernel(const __grid_constant__ WeightConversion c) {
  if (global_thread() >= CodeUnit::count(c.storage.shape)) return;
  const CodeUnit unit(c, global_thread());
  const Vector<uint8_t, 16> bytes = unit.bytes();
#pragma unroll
  for (int byte = 0; byte < 16; ++byte)
    for (int field = 0; field < 8 / Bits; ++field)
      if (uint8_t* code = unit.code(byte, field))
        *code = (bytes[byte] >> (Bits * field) & ((1 << Bits) - 1)) ^ kFieldFlip<Bits>;
}

// One of a strip's 16 places for a channel, and its entries in the strip's records.
class ChannelSlot {
 public:
  static constexpr int64_t count(const PackedWeight& weight) {
    return int64_t{weight.strips()} * kStripChannels;
  }

  __device__ ChannelSlot(const WeightConversion& c, int index) : c_(c), index_(index) {}

  __device__ int channel() const { return channel_of(c_.storage.shape, index_ / 2, index_ % 2); }

  __device__ float& channel_scale() const {
    return reinterpret_cast<float*>(c_.base + c_.storage.channel_scales_at())[index_];
  }

  // The plain group behind a packed one, or -1 for padding.
  __device__ int source_group(int group) const {
    if (c_.storage.regrouped) group = c_.storage.source_groups(c_.base)[group];
    return channel() >= 0 && group < c_.groups ? group : -1;
  }

  __device__ void store(int group, int plane_at, Scalar type, float value) const {
    if (type != Scalar::kNone)
      store_element(record(group) + plane_at, index_ % kStripChannels, type, value);
  }

  __device__ float load(int group, int plane_at, Scalar type) const {
    return load_element(record(group) + plane_at, index_ % kStripChannels, type);
  }

 private:
  __device__ uint8_t* record(int group) const {
    const PackedWeight& weight = c_.storage.shape;
    return c_.base + c_.storage.records_at() +
           index_ / kStripChannels * weight.strip_record_bytes() +
           int64_t{group} * weight.format.bytes();
  }

  const WeightConversion& c_;
  int index_;
};

// A warp a channel slot.
static __global__ void pack_scales_kernel(const __grid_constant__ WeightConversion c) {
  const PackedWeight& weight = c.storage.shape;
  const RecordFormat& format = weight.format;
  const ChannelSlot slot(c, global_thread() / kElementLanes);
  const int lane = threadIdx.x % kElementLanes;
  const auto entry = [&](const Matrix& table, int group, float absent) {
    if (group < 0) return 0.f;
    const float value = table.present() ? load_element(table, slot.channel(), group) : absent;
    if (!is_finite(value)) *c.invalid = 1;
    return value;
  };

  if (weight.group_size == 0) {
    if (lane == 0) slot.channel_scale() = entry(c.scales, slot.source_group(0), 1);
    return;
  }
  const int levels = 1 << weight.bits;
  float largest = 0;
  for (int group = lane; group < weight.groups(); group += kElementLanes) {
    const int source = slot.source_group(group);
    const float scale = entry(c.scales, source, 1);
    const float zero = entry(c.zeros, source, format.default_zero(weight.bits));
    const float offset = entry(c.offsets, source, 0);
    slot.store(group, 0, format.scales, scale);
    slot.store(group, format.zeros_at(), format.zeros, zero);
    slot.store(group, format.offsets_at(), format.offsets, offset);
    largest = fmaxf(largest, fabsf(scale) * (levels + fabsf(zero)) + fabsf(offset));
  }
  largest = warp_max_float(largest);
  if (lane == 0) slot.channel_scale() = channel_factor(largest);
}

// A warp a channel slot. It fills the tables that are present, which must be in the records.
static __global__ void unpack_scales_kernel(const __grid_constant__ WeightConversion c) {
  const PackedWeight& weight = c.storage.shape;
  const RecordFormat& format = weight.format;
  const ChannelSlot slot(c, global_thread() / kElementLanes);
  const int lane = threadIdx.x % kElementLanes;

  if (weight.group_size == 0 && lane == 0 && c.scales.present() && slot.channel() >= 0)
    store_element(c.scales, slot.channel(), 0, slot.channel_scale());
  for (int group = lane; group < weight.groups(); group += kElementLanes) {
    const int source = slot.source_group(group);
    const auto restore = [&](const Matrix& table, int plane_at, Scalar type) {
      if (source >= 0 && table.present())
        store_element(table, slot.channel(), source, slot.load(group, plane_at, type));
    };
    restore(c.scales, 0, format.scales);
    restore(c.zeros, format.zeros_at(), format.zeros);
    restore(c.offsets, format.offsets_at(), format.offsets);
  }
}

}  // namespace mixgemm
