// The packed layout of a weight, defined once for the packer and every kernel.
//
// Channels. Channel p of the lower half of N is paired with channel p of the upper half, and eight
// pairs make a strip: the 16 rows of an MMA's A operand. A thread's accumulators belong to rows g
// and g + 8, so in a merged gate and up projection each gate meets its partner in one thread.
//
// Depth. K is padded to chunks of 128, each two atoms of four 16-deep MMA steps. Codes lie as
// [strip][atom], so a strip is one contiguous stream.
//
// An atom is eight lines of 64 bytes (int4), or eight for the lower channels and then eight for the
// upper ones (int8). A line holds one 16-byte unit per step, swizzled so that ldmatrix meets no
// bank twice:
//
//              bytes 0     16       32       48
//   lines 0, 1     | step 0 | step 1 | step 2 | step 3 |
//   lines 2, 3     | step 1 | step 0 | step 3 | step 2 |
//   lines 4, 5     | step 2 | step 3 | step 0 | step 1 |
//   lines 6, 7     | step 3 | step 2 | step 1 | step 0 |
//
// Word t of a unit holds the four columns that lane t of a quad feeds to a 16-bit MMA:
//
//   byte      0     1        2        3
//   column    2t    2t + 8   2t + 1   2t + 9
//
// An int4 byte has the lower channel's code in its low nibble and the upper channel's in its high
// one. An int8 byte is the code minus 128. So one mask yields a 16-bit pair in MMA order, and
// another four int8 values of one channel for DP4A and the integer MMAs, whose activations are
// stored in the same column order.
#pragma once

#include "core/types.h"

namespace mixgemm {

inline constexpr int kStripPairs = 8;
inline constexpr int kStripChannels = 16;
inline constexpr int kStepDepth = 16;
inline constexpr int kSmallGroupDepth = 32;
inline constexpr int kAtomDepth = 64;
inline constexpr int kChunkDepth = 128;
inline constexpr int kAtomSteps = kAtomDepth / kStepDepth;
inline constexpr int kChunkSteps = kChunkDepth / kStepDepth;
inline constexpr int kChunkAtoms = kChunkDepth / kAtomDepth;
inline constexpr int kAtomPlaneBytes = 512;  // eight lines

constexpr int atom_bytes(int bits) { return kStripChannels * kAtomDepth * bits / 8; }
constexpr int chunk_bytes(int bits) { return kChunkAtoms * atom_bytes(bits); }

// Channel `pair` is the pair's lower channel, and `pair + pair_count(n)` its upper one.
constexpr int pair_count(int n) { return n - n / 2; }
constexpr int strip_count(int n) { return ceil_div(pair_count(n), kStripPairs); }

// Where a unit starts in its eight lines.
constexpr int unit_offset(int line, int step) { return 64 * line + 16 * (step ^ (line >> 1)); }

// Where a step's column lies in its unit, and among 16 packed int8 activations.
constexpr int byte_of_column(int column) {
  return 4 * (column % 8 / 2) + 2 * (column % 2) + column / 8;
}
constexpr int column_of_byte(int byte) { return 2 * (byte / 4) + byte % 4 / 2 + 8 * (byte % 2); }

// The scale, zero and offset of one group of one strip: up to three planes of [8 pairs][lower,
// upper], each in the type that the user gave.
struct RecordFormat {
  Scalar scales = Scalar::kNone;   // none, float16, bfloat16 or float32
  Scalar zeros = Scalar::kNone;    // the same, or uint8 below 2^bits
  Scalar offsets = Scalar::kNone;  // as scales

  constexpr bool operator==(const RecordFormat&) const = default;

  // The zero point where there is no plane of them.
  constexpr int default_zero(int bits) const {
    return offsets == Scalar::kNone ? 1 << (bits - 1) : 0;
  }

  constexpr bool has_only_whole_zeros() const {
    return offsets == Scalar::kNone && (zeros == Scalar::kNone || zeros == Scalar::kUint8);
  }
  constexpr bool is_compact() const {
    return (scales == Scalar::kFloat16 || scales == Scalar::kBfloat16) && has_only_whole_zeros();
  }

  constexpr int zeros_at() const { return kStripChannels * size_of(scales); }
  constexpr int offsets_at() const { return zeros_at() + kStripChannels * size_of(zeros); }
  constexpr int bytes() const { return offsets_at() + kStripChannels * size_of(offsets); }
};

// The power of two that a channel with groups keeps in `channel_scales`. Divided by it, weights up
// to `largest` (the most that |scale| * (2^bits + |zero|) + |offset| reaches in the channel) sit at
// the top of float16's range, far from its subnormals.
constexpr float channel_factor(float largest) {
  float factor = 0x1p-120f;
  while (factor * 0x1p15f < largest && factor < 0x1p113f) factor *= 2;
  return factor;
}

// A view of a packed weight. Its three arrays are 16-byte aligned, and their padding is finite.
struct PackedWeight {
  const uint8_t* codes;    // [strips][atoms][atom_bytes]
  const uint8_t* records;  // [strips][groups][format.bytes()]; unused without groups
  // [strips][8 pairs][lower, upper]. Without groups, the channel's scale (1 for bare integers);
  // with them, its channel_factor.
  const float* channel_scales;
  int n;
  int k;  // padded to whole chunks
  int bits;
  int group_size;  // a multiple of 16, and of 128 if there is one group; 0 without groups
  RecordFormat format;
  bool small_bfloat16_scales = false;  // all under 2 in magnitude, which saves a multiplication

  constexpr int pairs() const { return pair_count(n); }
  constexpr int strips() const { return strip_count(n); }
  constexpr int chunks() const { return k / kChunkDepth; }
  constexpr int groups() const { return group_size ? ceil_div(k, group_size) : 0; }
  constexpr int64_t strip_code_bytes() const { return int64_t{chunks()} * chunk_bytes(bits); }
  constexpr int64_t strip_record_bytes() const { return int64_t{groups()} * format.bytes(); }
};

}  // namespace mixgemm
