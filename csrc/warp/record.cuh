// A lane's share of a group's record: its quad's pair of channels. Loading keeps the raw bits, so
// that nothing waits for memory until they are used.
#pragma once

#include "core/layout.h"
#include "warp/convert.cuh"
#include "warp/lane.cuh"

namespace mixgemm {

template <ScaleMode Mode>
struct Record {
  uint32_t scale_bits = 0x3f803f80;  // unless loaded, ones
  uint32_t zero_bytes = 0;

  __device__ void load(const uint8_t* record, const RecordFormat& format) {
    if constexpr (Mode != ScaleMode::kChannel)
      scale_bits = reinterpret_cast<const uint32_t*>(record)[quad_index()];
    if (Mode == ScaleMode::kGroupZero ||
        (Mode == ScaleMode::kSmallGroup && format.zeros != Scalar::kNone))
      zero_bytes = reinterpret_cast<const uint16_t*>(record + 2 * kStripChannels)[quad_index()];
  }

  __device__ Float2 scales(const RecordFormat& format) const {
    return unpack_pair(scale_bits, format.scales);
  }
};

template <>
struct Record<ScaleMode::kAffine> {
  __device__ void load(const uint8_t* record, const RecordFormat& format) {
    scales_ = zeros_ = offsets_ = {};
    if (format.is_compact()) [[likely]] {
      scales_[0] = reinterpret_cast<const uint32_t*>(record)[quad_index()];
      if (format.zeros == Scalar::kUint8)
        zeros_[0] = reinterpret_cast<const uint16_t*>(record + 2 * kStripChannels)[quad_index()];
      return;
    }
    scales_ = load_plane(record, format.scales);
    zeros_ = load_plane(record + format.zeros_at(), format.zeros);
    offsets_ = load_plane(record + format.offsets_at(), format.offsets);
  }

  __device__ Float2 scales(const RecordFormat& format) const {
    return floats(scales_, format.scales, 1);
  }

  __device__ Float2 zeros(const RecordFormat& format, int bits) const {
    if (format.zeros != Scalar::kUint8)
      return floats(zeros_, format.zeros, format.default_zero(bits));
    return {static_cast<float>(zeros_[0] & 255), static_cast<float>(zeros_[0] >> 8)};
  }

  __device__ Float2 offsets(const RecordFormat& format) const {
    return floats(offsets_, format.offsets, 0);
  }

 private:
  using Bits = Vector<uint32_t, 2>;

  __device__ static Bits load_plane(const uint8_t* plane, Scalar type) {
    Bits bits = {};
    if (size_of(type) == 4) bits = reinterpret_cast<const Bits*>(plane)[quad_index()];
    if (size_of(type) == 2) bits[0] = reinterpret_cast<const uint32_t*>(plane)[quad_index()];
    if (size_of(type) == 1) bits[0] = reinterpret_cast<const uint16_t*>(plane)[quad_index()];
    return bits;
  }

  __device__ static Float2 floats(const Bits& bits, Scalar type, float absent) {
    if (type == Scalar::kNone) return {absent, absent};
    if (type == Scalar::kFloat32) return {arch::as_float(bits[0]), arch::as_float(bits[1])};
    return unpack_pair(bits[0], type);
  }

  Bits scales_, zeros_, offsets_;
};

// The entry of `channel_scales` for this quad's pair in a strip.
__device__ inline Float2 load_channel_scales(const PackedWeight& weight, int strip) {
  const int inside = min(strip, weight.strips() - 1);
  return reinterpret_cast<const Float2*>(
      weight.channel_scales)[inside * kStripPairs + quad_index()];
}

}  // namespace mixgemm
