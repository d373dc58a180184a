// Where core/layout.h puts each scale, for the kernels that pack, unpack and expand a weight.
#pragma once

#include "kernel/code_units.cuh"
#include "kernel/elements.cuh"

namespace mixgemm {

enum TwoLevelTable { kScales, kOffsets };

// One of a strip's 16 places for a channel, and its entries in the strip's records.
class ChannelSlot {
 public:
  static constexpr int64_t count(const PackedWeight& weight) {
    return int64_t{weight.strips()} * kStripChannels;
  }

  __device__ ChannelSlot(const PackedWeight& weight, unsigned index)
      : weight_(weight), index_(index) {}

  __device__ int index() const { return index_; }
  __device__ int place() const { return index_ % kStripChannels; }
  __device__ int channel() const { return channel_of(weight_, index_ / 2, index_ % 2); }

  __device__ const uint8_t* record(int group) const {
    return weight_.records + index_ / kStripChannels * weight_.strip_record_bytes() +
           int64_t{group} * weight_.format.bytes();
  }

  __device__ float entry(int group, int plane_at, Scalar type) const {
    return load_element(record(group) + plane_at, place(), type);
  }

  // Without groups, this is the channel's scale.
  __device__ float factor() const { return weight_.channel_factors()[index_]; }

  __device__ float global_scale() const {
    if (weight_.global_scales) return weight_.channel_factors()[count(weight_) + index_];
    return weight_.format.scales == Scalar::kE4m3 ? factor() : 1;
  }

  __device__ float float_code_scale(int group) const {
    const RecordFormat& format = weight_.format;
    if (weight_.group_size == 0) return factor();
    if (format.scales == Scalar::kE4m3)
      return float_code_value(record(group)[place()], CodeType::kE4m3);
    if (format.scales == Scalar::kE8m0)
      return byte_value(record(group)[place()] - exponent_shift(factor()), Scalar::kE8m0);
    const int at = format.kind == RecordKind::kBlock ? index_ % 2 : place();
    return reinterpret_cast<const float*>(record(group))[at];
  }

  // What is added to the E8M0 bytes of a channel with that largest scale.
  __device__ static int exponent_shift(float largest) {
    return kTopExponentByte - byte_of(largest, Scalar::kE8m0);
  }

  // Of two-level scales.
  __device__ float super_entry(int group, TwoLevelTable table) const {
    return entry(group, super_plane_at(table), Scalar::kFloat16);
  }

  __device__ int super_plane_at(TwoLevelTable table) const {
    return table == kScales ? weight_.format.super_scales_at() : weight_.format.super_offsets_at();
  }

  // A pair's four fields are equally wide, and each lies within two bytes.
  __device__ int sub_entry(int group, int sub_group, TwoLevelTable table) const {
    const int bits = weight_.format.scale_bits, fields = weight_.format.offset_bits ? 4 : 2;
    const int pair = sub_group * kStripPairs + place() / 2;
    const int first = (pair * fields + 2 * table + index_ % 2) * bits;
    const uint8_t* bytes = record(group) + first / 8;
    const int field = (bytes[0] | bytes[1] << 8) >> first % 8 & ((1 << bits) - 1);
    return weight_.format.offset_bits ? field : field - (field >> (bits - 1) << bits);
  }

 private:
  const PackedWeight& weight_;
  unsigned index_;
};

}  // namespace mixgemm
