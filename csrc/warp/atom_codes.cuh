// A lane's share of an atom of codes, as core/layout.h packs them.
#pragma once

#include "arch/memory.cuh"
#include "core/layout.h"
#include "warp/lane.cuh"

namespace mixgemm {

inline constexpr uint32_t kLowNibbles = 0x0f0f0f0f;
inline constexpr uint32_t kByteSigns = 0x80808080;
// These pick the two fields of a word that make one 16-bit pair.
inline constexpr uint32_t kEvenBytes = 0x00ff00ff;
inline constexpr uint32_t kEvenLowNibbles = 0x000f000f;
inline constexpr uint32_t kEvenHighNibbles = 0x00f000f0;

// A lane holds four words' worth of each plane, and word j feeds the atom's MMA number j. There are
// two ways to share an atom among the lanes, and the activations must be read to match.
template <int Bits>
class AtomCodes {
  static constexpr int kWidePlanes = Bits / 4;
  static constexpr bool kTwoBitPlane = Bits & 2, kOneBitPlane = Bits & 1;

 public:
  // Whether a word holds both channels, a nibble each, or one channel's bytes.
  static constexpr bool kNibbles = Bits <= 4;
  // The loads that fetch a lane's share from shared memory.
  static constexpr int kLoads = kWidePlanes + kTwoBitPlane + kOneBitPlane;

  // From global memory. Lane t of a quad takes all of step t, so each MMA draws on all four steps.
  // `unit` is the atom plus lane_offset().
  __device__ static AtomCodes by_units(const uint8_t* unit) {
    AtomCodes codes;
#pragma unroll
    for (int p = 0; p < kWidePlanes; ++p)
      codes.wide_[p] = arch::load_streaming(unit + p * kAtomPlaneBytes);
    const uint8_t* narrow = unit + (narrow_offset(quad_index(), lane_in_quad()) - lane_offset());
    const auto word_at = [&](int at) { return *reinterpret_cast<const uint32_t*>(narrow + at); };
    if constexpr (kTwoBitPlane) {
      const uint32_t first = word_at(two_bit_plane_at(Bits));
      const uint32_t second = word_at(two_bit_plane_at(Bits) + kBitPlaneBytes);
      codes.two_ = {first, first, second, second};
    }
    if constexpr (kOneBitPlane) {
      const uint32_t word = word_at(one_bit_plane_at(Bits));
      codes.one_ = {word, word, word, word};
    }
    codes.by_units_ = true;
    return codes;
  }

  __device__ static int lane_offset() {
    return kWidePlanes ? unit_offset(quad_index(), lane_in_quad())
                       : narrow_offset(quad_index(), lane_in_quad());
  }

  // The place in an atom that this lane names in each load from shared memory. The wide planes
  // alternate, so that 8-bit codes arrive in the order that an 8-bit MMA takes them.
  __device__ static int row_offset(int load) {
    if (load < kWidePlanes) {
      constexpr int kPlanes = max(kWidePlanes, 1);
      const int line = lane_index() % 8, matrix = lane_index() / 8;
      return matrix % kPlanes * kAtomPlaneBytes + unit_offset(line, 2 * load + matrix / kPlanes);
    }
    const int line = narrow_offset(quad_index(), 0);
    if (kTwoBitPlane && load == kWidePlanes)
      return two_bit_plane_at(Bits) + lane_in_quad() / 2 * kBitPlaneBytes + line;
    return one_bit_plane_at(Bits) + line;
  }

  // From shared memory. MMA j is step j.
  __device__ static AtomCodes by_steps(const uint8_t* atom, const int (&row_offsets)[kLoads]) {
    AtomCodes codes;
    if constexpr (kWidePlanes > 0) {
#pragma unroll
      for (int load = 0; load < kWidePlanes; ++load) {
        const Word4 words = arch::load_matrices(atom + row_offsets[load]);
#pragma unroll
        for (int i = 0; i < 4; ++i)
          codes.wide_[i % kWidePlanes][2 * load + i / kWidePlanes] = words[i];
      }
    }
    if constexpr (kTwoBitPlane)
      codes.two_ = *reinterpret_cast<const Word4*>(atom + row_offsets[kWidePlanes]);
    if constexpr (kOneBitPlane)
      codes.one_ = *reinterpret_cast<const Word4*>(atom + row_offsets[kLoads - 1]);
    codes.by_units_ = false;
    return codes;
  }

  // The word of MMA j that holds the lower (0) or the upper (1) channel, with its planes joined.
  __device__ uint32_t word(int j, int half) const {
    if constexpr (Bits % 4 == 0) return wide_[kNibbles ? 0 : half][j];
    const int place = by_units_ ? j : lane_in_quad();  // of the word in its unit
    uint32_t narrow = 0;                               // as nibbles
    if constexpr (kTwoBitPlane) narrow = two_[j] >> 2 * (place % 2) & 0x33333333;
    if constexpr (kOneBitPlane) narrow |= (one_[j] >> place & 0x11111111) << 2 * kTwoBitPlane;
    if constexpr (kNibbles) return narrow;
    return half ? (wide_[0][j] >> 4 & kLowNibbles) | (narrow & ~kLowNibbles)
                : (wide_[0][j] & kLowNibbles) | (narrow << 4 & ~kLowNibbles);
  }

  // After by_steps.
  __device__ void drop_two_steps() {
    const auto drop = [](Word4& plane) { plane[0] = plane[2], plane[1] = plane[3]; };
#pragma unroll
    for (int p = 0; p < kWidePlanes; ++p) drop(wide_[p]);
    if constexpr (kTwoBitPlane) drop(two_);
    if constexpr (kOneBitPlane) drop(one_);
  }

 private:
  Word4 wide_[max(kWidePlanes, 1)], two_, one_;
  bool by_units_;  // The compiler always knows it.
};

}  // namespace mixgemm
