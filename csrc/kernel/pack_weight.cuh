// Converts between plain arrays and the layout of core/layout.h, in both directions.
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
    const int atoms = c.storage.shape.k / kAtomDepth;
    const int64_t line = index / kAtomSteps, atom = line / kStripPairs;
    pair = atom / atoms * kStripPairs + line % kStripPairs;
    step = atom % atoms * kAtomSteps + index % kAtomSteps;
  }

  // The plain code of the lower (0) or upper (1) channel, or null for padding.
  __device__ uint8_t* code(int half, int column_in_step) const {
    const int channel = channel_of(c_.storage.shape, pair, half);
    int column = step * kStepDepth + column_in_step;
    if (c_.storage.gathered) column = c_.storage.columns(c_.base)[column];
    const bool real = channel >= 0 && column >= 0 && column < c_.k;
    return real ? &c_.codes.at<uint8_t>(channel, column) : nullptr;
  }

  int pair, step;

 private:
  const WeightConversion& c_;
};

template <int Bits>
__global__ void pack_codes_kernel(const __grid_constant__ WeightConversion c) {
  if (global_thread() >= CodeSite::count(c.storage.shape)) return;
  const CodeSite site(c, global_thread());
  PairStep<Bits> codes;
  int all_bits = 0;
#pragma unroll
  for (int column = 0; column < kStepDepth; ++column)
    for (int half = 0; half < 2; ++half) {
      const uint8_t* source = site.code(half, column);
      const int code = source ? *source : 1 << (Bits - 1);
      codes.set(half, column / kOctetColumns, column % kOctetColumns, code);
      all_bits |= code;
    }
  codes.store(c.base, c.storage.shape, site.pair, site.step);
  if (all_bits >> Bits) *c.invalid = 1;
}

template <int Bits>
__global__ void unpack_codes_kernel(const __grid_constant__ WeightConversion c) {
  if (global_thread() >= CodeSite::count(c.storage.shape)) return;
  const CodeSite site(c, global_thread());
  const auto codes = PairStep<Bits>::load(c.base, c.storage.shape, site.pair, site.step);
#pragma unroll
  for (int column = 0; column < kStepDepth; ++column)
    for (int half = 0; half < 2; ++half)
      if (uint8_t* code = site.code(half, column))
        *code = codes.get(half, column / kOctetColumns, column % kOctetColumns);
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

// One warp per channel slot.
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

// One warp per channel slot. It fills the tables that are present, which must be in the records.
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
