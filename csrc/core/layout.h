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
// stored in the same column order. E2M1 lies as int4 does, and E4M3 as int8, both as they are.
//
// Other widths are planes of 4, 2 and 1 bits, in that order and with a code's low bits in the
// first. The 4-bit plane is laid out as int4. The narrow planes overlay the words of a unit, each
// word taking its own bits of every nibble:
//
//   2 bits   word t is at [t / 2][line][step], in bits 2 (t % 2) and up
//   1 bit    word t is at [line][step], in bit t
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
inline constexpr int kBitPlaneBytes = kAtomPlaneBytes / 4;

enum class CodeType : uint8_t { kInt, kE2m1, kE4m3 };

constexpr int atom_bytes(int bits) { return kStripChannels * kAtomDepth * bits / 8; }
constexpr int chunk_bytes(int bits) { return kChunkAtoms * atom_bytes(bits); }

// Channel `pair` is the pair's lower channel, and `pair + pair_count(n)` its upper one.
constexpr int pair_count(int n) { return n - n / 2; }
constexpr int strip_count(int n) { return ceil_div(pair_count(n), kStripPairs); }

// Where a unit starts in its eight lines.
constexpr int unit_offset(int line, int step) { return 64 * line + 16 * (step ^ (line >> 1)); }

// Where the narrow planes start in an atom, and where a step's word lies in 128 bytes of them.
constexpr int two_bit_plane_at(int bits) { return bits / 4 * kAtomPlaneBytes; }
constexpr int one_bit_plane_at(int bits) { return (bits - 1) * kBitPlaneBytes; }
constexpr int narrow_offset(int line, int step) { return 16 * line + 4 * step; }

// Where a step's column lies in its unit, and among 16 packed int8 activations.
constexpr int byte_of_column(int column) {
  return 4 * (column % 8 / 2) + 2 * (column % 2) + column / 8;
}
constexpr int column_of_byte(int byte) { return 2 * (byte / 4) + byte % 4 / 2 + 8 * (byte % 2); }

// A record holds the scales of one group of one strip.
enum class RecordKind : uint8_t {
  // Up to three planes of [8 pairs][lower, upper]: scales, zero points and offsets. Integer codes
  // keep the types that the user gave. Float codes keep E8M0 for groups of 32 and E4M3 for groups
  // of 16, and have float32 otherwise.
  kPlanes,
  // Two float32 scales and padding, for weights whose eight lower channels of a strip share a
  // scale, as do the upper ones. The group is a multiple of 128.
  kBlock,
  // The group is 256 columns. First comes a stream of bit fields, low bits first, as [sub-group]
  // [8 pairs][lower scale, upper scale, lower offset, upper offset]. They are unsigned, or without
  // offsets two's complement. Then come float16 planes of the super-scales and any super-offsets.
  kTwoLevel,
};

inline constexpr int kBlockRecordBytes = 16;
inline constexpr int kSuperGroupDepth = 256;
// A channel's E8M0 bytes are all raised by the amount that takes its largest to this.
inline constexpr int kTopExponentByte = 254;

struct RecordFormat {
  Scalar scales = Scalar::kNone;
  Scalar zeros = Scalar::kNone;  // a float type, or uint8 below 2^bits
  Scalar offsets = Scalar::kNone;
  RecordKind kind = RecordKind::kPlanes;
  uint8_t sub_group_size = 0, scale_bits = 0, offset_bits = 0;  // of two levels

  static constexpr RecordFormat two_level(uint8_t sub_group_size, uint8_t scale_bits,
                                          uint8_t offset_bits) {
    return {Scalar::kFloat16,
            Scalar::kNone,
            offset_bits ? Scalar::kFloat16 : Scalar::kNone,
            RecordKind::kTwoLevel,
            sub_group_size,
            scale_bits,
            offset_bits};
  }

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

  constexpr int super_scales_at() const {
    return kSuperGroupDepth / sub_group_size * kStripChannels * (scale_bits + offset_bits) / 8;
  }
  constexpr int super_offsets_at() const { return super_scales_at() + offsets_at(); }

  constexpr int bytes() const {
    if (kind == RecordKind::kBlock) return kBlockRecordBytes;
    const int planes = offsets_at() + kStripChannels * size_of(offsets);
    return kind == RecordKind::kTwoLevel ? super_scales_at() + planes : planes;
  }
};

// The power of two that a channel with groups keeps in `channel_scales`. Divided by it, weights up
// to `largest` (the most that |scale| * (2^bits + |zero|) + |offset| reaches in the channel) sit at
// the top of float16's range, far from its subnormals. For float codes, `largest` is of the scales.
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
  // with them, its channel_factor. With E8M0 scales that is the largest of them, and with E4M3
  // ones the global scale, which then needs no array of its own. With `global_scales` there are
  // three such arrays: that times the global scale, and then each alone.
  const float* channel_scales;
  int n;
  int k;  // padded to whole chunks
  int bits;
  int group_size;  // a multiple of 16, and of 128 if there is one group; 0 without groups
  RecordFormat format;
  bool small_bfloat16_scales = false;  // all under 2 in magnitude, which saves a multiplication
  CodeType code_type = CodeType::kInt;
  bool global_scales = false;

  constexpr int pairs() const { return pair_count(n); }
  constexpr int strips() const { return strip_count(n); }
  constexpr const float* channel_factors() const {
    return channel_scales + global_scales * strips() * kStripChannels;
  }
  constexpr int chunks() const { return k / kChunkDepth; }
  constexpr int groups() const { return group_size ? ceil_div(k, group_size) : 0; }
  constexpr int64_t strip_code_bytes() const { return int64_t{chunks()} * chunk_bytes(bits); }
  constexpr int64_t strip_record_bytes() const { return int64_t{groups()} * format.bytes(); }

  // Another weight of the same layout, such as a later expert of a stack.
  constexpr PackedWeight moved_by(int64_t bytes) const {
    PackedWeight other = *this;
    other.codes += bytes, other.records += bytes, other.channel_scales += bytes >> 2;
    return other;
  }
};

}  // namespace mixgemm
