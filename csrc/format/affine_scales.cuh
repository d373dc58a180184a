// The general case of integer codes: groups of any multiple of 16, with scales, zero points and
// offsets whose types are known only at run time.
#pragma once

#include "format/offset_dequantizer.cuh"
#include "format/scales_traits.h"
#include "warp/convert.cuh"

namespace mixgemm {

struct AffineScales : ScalesTraits {
  static constexpr int kMinGroupDepth = kStepDepth;
  static constexpr int kMaxRecordBytes = 3 * kStripChannels * sizeof(float);
  static constexpr bool kHasOffsets = true;

  static constexpr bool accepts(const PackedWeight& weight) {
    return weight.group_size > 0 && weight.format.kind == RecordKind::kPlanes;
  }

  // A quad's pair of channels in one record, as raw bits.
  class Record {
   public:
    static constexpr bool kHasZeros = true, kHasOffsets = true;

    __device__ void load(const uint8_t* record, const RecordFormat& format, int /*step*/) {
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

  template <class Code, class T>
  using Dequantizer = OffsetDequantizer<Record, float, Code, T>;
};

}  // namespace mixgemm
