// Folds MXFP4's scales into its codes, so that the accumulators are drained once per chunk instead
// of once per group. An E2M1 value times a power of two is exactly an E4M3 value, as long as the
// product stays within E4M3's range.
#pragma once

#include "arch/arithmetic.cuh"
#include "warp/atom_codes.cuh"

namespace mixgemm {

// The E8M0 scales of one group of a quad's two channels.
class FoldedExponents {
 public:
  // The channel's largest scale becomes 2^6, which takes the code 6 to 384.
  static constexpr float kUnit = 0x1p-6f;

  template <class Record>
  __device__ void set_group(const Record& record, const RecordFormat&) {
    bytes_ = record.bytes;
  }

  // Whether every product in these groups is a normal E4M3 value.
  __device__ static bool fit(const FoldedExponents (&groups)[4]) {
    uint32_t fitting = kByteSigns;
#pragma unroll
    for (int i = 0; i < 4; i += 2) {
      const uint32_t bytes = arch::permute_bytes(groups[i].bytes_, groups[i + 1].bytes_, 0x5410);
      fitting &= bytes & ((bytes & ~kByteSigns) + 0x01010101 * (256 - kLeastExponentByte));
    }
    return fitting == kByteSigns;
  }

  // The A operand of a 32-deep MMA, from the atom's words j and j + 1.
  __device__ Word4 fragment(const AtomCodes<4>& codes, int j) const {
    Word4 fragment;
#pragma unroll
    for (int i = 0; i < 4; ++i) fragment[i] = scaled(codes.word(j + i / 2, 0), i % 2);
    return fragment;
  }

 private:
  static constexpr int kLeastExponentByte = kTopExponentByte - 11;  // takes the code 0.5 to 2^-6
  // E2M1's magnitudes times 2^6 as E4M3, and what doubling adds to each.
  static constexpr uint32_t kSmall = 0x6c686000, kSmallStep = 0x08080800;  // 1.5, 1, 0.5, 0
  static constexpr uint32_t kLarge = 0x7c787470, kLargeStep = 0x08080808;  // 6, 4, 3, 2

  // Four columns of the lower or the upper channel, looked up in a table of the eight magnitudes.
  __device__ uint32_t scaled(uint32_t word, int half) const {
    const uint32_t exponent = arch::permute_bytes(bytes_, 0, 0x4440 + half);
    const uint32_t small = exponent * kSmallStep + (kSmall - kTopExponentByte * kSmallStep);
    const uint32_t large = exponent * kLargeStep + (kLarge - kTopExponentByte * kLargeStep);
    // The multiplication brings the nibbles together in pairs, in bytes 1 and 3.
    const uint32_t paired = half ? (word & 0x70707070) * 0x11 : (word & 0x07070707) * 0x110;
    const uint32_t magnitudes =
        arch::look_up_bytes(small, large, arch::permute_bytes(paired, 0, 0x31));
    return arch::mask_and_flip(half ? word : word << 4, kByteSigns, magnitudes);
  }

  uint32_t bytes_;
};

}  // namespace mixgemm
