// A lane's share of an atom of codes, as core/layout.h packs them.
#pragma once

#include "arch/memory.cuh"
#include "core/layout.h"
#include "warp/lane.cuh"

namespace mixgemm {

inline constexpr uint32_t kLowNibbles = 0x0f0f0f0f;
// These pick the two fields of a word that make one 16-bit pair.
inline constexpr uint32_t kEvenBytes = 0x00ff00ff;
inline constexpr uint32_t kEvenLowNibbles = 0x000f000f;
inline constexpr uint32_t kEvenHighNibbles = 0x00f000f0;

// A lane holds four words of each plane, and word j feeds the atom's MMA number j. There are two
// ways to share an atom among the lanes, and the activations must be read to match.
template <int Bits>
class AtomCodes {
 public:
  // Whether a word holds both channels, a nibble each, or one channel's bytes.
  static constexpr bool kNibbles = Bits <= 4;
  static constexpr int kPlanes = Bits / 4;

  // From global memory. Lane t of a quad takes all of step t, so each MMA draws on all four steps.
  // `unit` is the atom plus lane_offset().
  __device__ static AtomCodes by_units(const uint8_t* unit) {
    AtomCodes codes;
#pragma unroll
    for (int p = 0; p < kPlanes; ++p)
      codes.planes_[p] = arch::load_streaming(unit + p * kAtomPlaneBytes);
    return codes;
  }

  __device__ static int lane_offset() { return unit_offset(quad_index(), lane_in_quad()); }

  // The row of an atom that this lane names in each ldmatrix. The planes alternate, so that 8-bit
  // codes arrive in the order that an 8-bit MMA takes them.
  __device__ static int row_offset(int load) {
    const int line = lane_index() % 8, matrix = lane_index() / 8;
    return matrix % kPlanes * kAtomPlaneBytes + unit_offset(line, 2 * load + matrix / kPlanes);
  }

  // From shared memory. MMA j is step j.
  __device__ static AtomCodes by_steps(const uint8_t* atom, const int (&row_offsets)[kPlanes]) {
    AtomCodes codes;
#pragma unroll
    for (int load = 0; load < kPlanes; ++load) {
      const Word4 words = arch::load_matrices(atom + row_offsets[load]);
#pragma unroll
      for (int i = 0; i < 4; ++i) codes.planes_[i % kPlanes][2 * load + i / kPlanes] = words[i];
    }
    return codes;
  }

  // The word of MMA j that holds the lower (0) or the upper (1) channel.
  __device__ uint32_t word(int j, int half) const { return planes_[kNibbles ? 0 : half][j]; }

  __device__ void drop_two_steps() {
#pragma unroll
    for (Word4& plane : planes_) plane[0] = plane[2], plane[1] = plane[3];
  }

 private:
  Word4 planes_[kPlanes];
};

}  // namespace mixgemm
