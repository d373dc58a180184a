// A weight's one allocation, and the plain arrays that it is made from.
//
// Kernels see only equal, consecutive groups. To give them that, the columns of an act-order weight
// are sorted by group, and each group is padded to a whole number of packed groups, which repeat
// its record. Two tables remember how:
//
//   | codes | records | channel_scales | columns (if gathered) | source_groups (if regrouped) |
#pragma once

#include "core/layout.h"
#include "core/matrix.h"

namespace mixgemm {

struct WeightStorage {
  static constexpr int kAlignment = 128;

  PackedWeight shape;  // without pointers
  bool gathered;       // int32 [k]: the plain column behind each packed one, or -1
  bool regrouped;      // int32 [groups]: the plain group behind each packed one, or -1

  constexpr int64_t records_at() const { return shape.strips() * shape.strip_code_bytes(); }
  constexpr int64_t channel_scales_at() const {
    return after(records_at(), shape.strips() * shape.strip_record_bytes());
  }
  constexpr int64_t columns_at() const {
    return after(channel_scales_at(),
                 int64_t{4} * kStripChannels * shape.strips() * (shape.global_scales ? 3 : 1));
  }
  constexpr int64_t source_groups_at() const {
    return after(columns_at(), int64_t{4} * gathered * shape.k);
  }
  constexpr int64_t bytes() const {
    return source_groups_at() + int64_t{4} * regrouped * shape.groups();
  }

  constexpr PackedWeight weight(const uint8_t* base) const {
    PackedWeight weight = shape;
    weight.codes = base;
    weight.records = base + records_at();
    weight.channel_scales = section<float>(base, channel_scales_at());
    return weight;
  }
  constexpr const int32_t* columns(const uint8_t* base) const {
    return gathered ? section<int32_t>(base, columns_at()) : nullptr;
  }
  constexpr const int32_t* source_groups(const uint8_t* base) const {
    return regrouped ? section<int32_t>(base, source_groups_at()) : nullptr;
  }

 private:
  static constexpr int64_t after(int64_t start, int64_t bytes) {
    return round_up(start + bytes, kAlignment);
  }
  template <class T>
  static constexpr const T* section(const uint8_t* base, int64_t offset) {
    return static_cast<const T*>(static_cast<const void*>(base + offset));
  }
};

// Both forms of one weight, for packing and unpacking. The two tables are already in place.
struct WeightConversion {
  WeightStorage storage;
  uint8_t* base;
  PackedWeight weight;  // storage.weight(base)
  int k;
  int groups;
  Matrix codes;                        // uint8 [n][k]
  Matrix scales, zeros, offsets;       // [n][groups]
  Matrix super_scales, super_offsets;  // [n][super-groups]
  Matrix global_scale;                 // [n][1]
  int32_t* invalid;                    // set by packing: a code or an entry is out of range
};

// Quantization's two passes over a float [n][k] weight.
struct WeightEncoding {
  Matrix values;
  int n, k, bits, group_size;
  CodeType code_type;
  Matrix lows, highs;    // float32 [n][groups], from the first pass
  Matrix scales, zeros;  // [n][groups], chosen between the passes
  Matrix codes;          // uint8 [n][k], from the second

  constexpr int groups() const { return ceil_div(int64_t{k}, group_size); }
};

}  // namespace mixgemm
