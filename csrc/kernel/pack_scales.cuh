// Converts scales, zero points and offsets between plain tables and the records of core/layout.h.
#pragma once

#include "core/storage.h"
#include "kernel/channel_slot.cuh"

namespace mixgemm {

// A warp's channel, in both of its forms. The lanes take its groups in turn.
class ChannelTables {
 public:
  __device__ explicit ChannelTables(const WeightConversion& c)
      : c_(c),
        weight_(c.weight),
        slot_(weight_, global_thread() / kElementLanes),
        lane_(threadIdx.x % kElementLanes) {}

  __device__ void pack() const {
    const float global_scale = read(c_.global_scale, source_group(0), 1);
    const float factor = weight_.group_size ? pack_records() : read(c_.scales, source_group(0), 1);
    if (lane_ != 0) return;
    float* entry = const_cast<float*>(weight_.channel_scales) + slot_.index();
    entry[0] = factor * global_scale;
    if (weight_.global_scales) {
      entry[ChannelSlot::count(weight_)] = factor;
      entry[2 * ChannelSlot::count(weight_)] = global_scale;
    }
  }

  // Fills the tables that are present, which must be in the records.
  __device__ void unpack() const {
    if (slot_.channel() < 0) return;
    const RecordFormat& format = weight_.format;
    if (lane_ == 0 && c_.global_scale.present()) write(c_.global_scale, 0, slot_.global_scale());
    if (lane_ == 0 && c_.scales.present() && !weight_.group_size)
      write(c_.scales, 0, slot_.factor());
    if (format.kind == RecordKind::kTwoLevel) {
      unpack_two_level(kScales, c_.scales, c_.super_scales);
      if (format.offset_bits) unpack_two_level(kOffsets, c_.offsets, c_.super_offsets);
      return;
    }
    for (int group = lane_; group < weight_.groups(); group += kElementLanes) {
      const int source = source_group(group);
      const auto restore = [&](const Matrix& table, int plane_at, Scalar type) {
        if (table.present()) write(table, source, slot_.entry(group, plane_at, type));
      };
      if (source < 0) continue;
      if (weight_.code_type == CodeType::kInt)
        restore(c_.scales, 0, format.scales);
      else
        write(c_.scales, source, slot_.float_code_scale(group));
      restore(c_.zeros, format.zeros_at(), format.zeros);
      restore(c_.offsets, format.offsets_at(), format.offsets);
    }
  }

 private:
  // Returns the channel's factor.
  __device__ float pack_records() const {
    float largest = 0;
    for (int group = lane_; group < weight_.groups(); group += kElementLanes)
      largest = fmaxf(largest, weight_.format.kind == RecordKind::kTwoLevel ? pack_supers(group)
                                                                            : pack_group(group));
    largest = warp_max_float(largest);
    if (weight_.format.scales == Scalar::kE4m3) return 1;
    if (weight_.format.scales != Scalar::kE8m0) return channel_factor(largest);
    for (int group = lane_; group < weight_.groups(); group += kElementLanes)
      record(group)[slot_.place()] += ChannelSlot::exponent_shift(largest);
    return largest;
  }

  // These two return the group's part in the `largest` of channel_factor.
  __device__ float pack_group(int group) const {
    const RecordFormat& format = weight_.format;
    const int source = source_group(group);
    const float scale = read(c_.scales, source, 1);
    const float zero = read(c_.zeros, source, format.default_zero(weight_.bits));
    const float offset = read(c_.offsets, source, 0);
    if (format.kind != RecordKind::kBlock)
      store(group, 0, format.scales, scale);
    else if (slot_.place() < kBlockRecordBytes / 4)  // The first pair's scales, and then padding.
      store(group, 0, Scalar::kFloat32, scale);
    store(group, format.zeros_at(), format.zeros, zero);
    store(group, format.offsets_at(), format.offsets, offset);
    return weight_.code_type == CodeType::kInt ? reach(scale, zero, offset) : fabsf(scale);
  }

  __device__ float pack_supers(int group) const {
    const RecordFormat& format = weight_.format;
    const float scale = read(c_.super_scales, source_group(group), 0);
    const float offset = read(c_.super_offsets, source_group(group), 0);
    store(group, slot_.super_plane_at(kScales), format.scales, scale);
    store(group, slot_.super_plane_at(kOffsets), format.offsets, offset);
    const int sub_groups = kSuperGroupDepth / format.sub_group_size;
    float largest = 0;
#pragma unroll 1
    for (int i = 0; i < sub_groups; ++i) {
      const int source = source_group(group * sub_groups + i);
      largest = fmaxf(largest,
                      reach(scale * read(c_.scales, source, 0), format.default_zero(weight_.bits),
                            offset * read(c_.offsets, source, 0)));
    }
    return largest;
  }

  __device__ void unpack_two_level(TwoLevelTable table, const Matrix& subs,
                                   const Matrix& supers) const {
    const int sub_groups = kSuperGroupDepth / weight_.format.sub_group_size;
    for (int i = lane_; i < c_.groups; i += kElementLanes) {
      const int group = i / sub_groups, sub_group = i % sub_groups;
      subs.at<uint8_t>(slot_.channel(), i) = slot_.sub_entry(group, sub_group, table);
      if (sub_group == 0) write(supers, group, slot_.super_entry(group, table));
    }
  }

  __device__ float reach(float scale, float zero, float offset) const {
    return fabsf(scale) * ((1 << weight_.bits) + fabsf(zero)) + fabsf(offset);
  }

  // The plain group behind a packed one, or -1 for padding.
  __device__ int source_group(int group) const {
    if (c_.storage.regrouped) group = c_.storage.source_groups(c_.base)[group];
    return slot_.channel() >= 0 && group < c_.groups ? group : -1;
  }

  __device__ float read(const Matrix& table, int column, float absent) const {
    if (column < 0) return 0;
    const float value = table.present() ? load_element(table, slot_.channel(), column) : absent;
    if (!is_finite(value)) *c_.invalid = 1;
    return value;
  }

  __device__ void write(const Matrix& table, int column, float value) const {
    store_element(table, slot_.channel(), column, value);
  }

  __device__ uint8_t* record(int group) const { return const_cast<uint8_t*>(slot_.record(group)); }

  __device__ void store(int group, int plane_at, Scalar type, float value) const {
    if (type != Scalar::kNone) store_element(record(group) + plane_at, slot_.place(), type, value);
  }

  const WeightConversion& c_;
  const PackedWeight& weight_;
  ChannelSlot slot_;
  int lane_;
};

// Both take one warp per channel slot.
static __global__ void pack_scales_kernel(const __grid_constant__ WeightConversion c) {
  ChannelTables(c).pack();
}

static __global__ void unpack_scales_kernel(const __grid_constant__ WeightConversion c) {
  ChannelTables(c).unpack();
}

constexpr int64_t sub_group_count(const PackedWeight& weight) {
  return int64_t{weight.strips()} * weight.groups() *
         (kSuperGroupDepth / weight.format.sub_group_size);
}

// The bit fields of two-level records. Channels share bytes there, so one thread packs a sub-group
// of a whole strip.
static __global__ void pack_sub_scales_kernel(const __grid_constant__ WeightConversion c) {
  const PackedWeight& weight = c.weight;
  if (global_thread() >= sub_group_count(weight)) return;
  const RecordFormat& format = weight.format;
  const int sub_groups = kSuperGroupDepth / format.sub_group_size;
  const int strip = global_thread() / (weight.groups() * sub_groups);
  const int source = global_thread() % (weight.groups() * sub_groups);
  const int bits = format.scale_bits, fields = format.offset_bits ? 4 : 2;
  const int least = format.offset_bits ? 0 : -(1 << (bits - 1));
  const uint8_t* record = ChannelSlot(weight, strip * kStripChannels).record(source / sub_groups);
  uint8_t* out = const_cast<uint8_t*>(record) + source % sub_groups * fields * bits;
  uint32_t pending = 0;
  for (int i = 0, pending_bits = 0; i < kStripPairs * fields; ++i) {
    const int channel = channel_of(weight, strip * kStripPairs + i / fields, i % 2);
    const Matrix& table = i % fields < 2 ? c.scales : c.offsets;
    const int value = channel >= 0 && source < c.groups ? load_element(table, channel, source) : 0;
    if (value < least || value >= least + (1 << bits)) *c.invalid = 1;
    pending |= (value & ((1 << bits) - 1)) << pending_bits;
    if ((pending_bits += bits) >= 8) *out++ = pending, pending >>= 8, pending_bits -= 8;
  }
}

}  // namespace mixgemm
