// One stage of a pipeline in shared memory: a block's activations, codes and records for one
// threadblock depth of K.
//
//   panels    [128 bytes of K][token][128 bytes], their 16-byte units swizzled by the token
//   codes     [strip][atom], as packed
//   records   [strip][group]
//   scales    [chunk][token], for int8 activations quantized by blocks
#pragma once

#include "core/problem.h"

namespace mixgemm {

inline constexpr int kPanelBytes = 128;

// Eight tokens' copies of a unit cover all the banks. This is TMA's 128-byte swizzle.
constexpr int panel_offset(int token, int unit) {
  return token * kPanelBytes + 16 * (unit ^ (token & 7));
}

// The most groups that a stage overlaps. Stages start at multiples of `alignment`.
constexpr int groups_per_stage(const PackedWeight& weight, int depth, int alignment) {
  if (!weight.group_size) return 0;
  int common = alignment;
  while (weight.group_size % common) common /= 2;
  const int latest_start = weight.group_size - common;
  return min(ceil_div(latest_start + depth, weight.group_size), weight.groups());
}

struct StageLayout {
  int codes_at, records_at, scales_at, bytes;
  int strip_code_bytes, strip_record_bytes;
  int groups;
  bool records_drift;  // a slice's record lies at a different place from stage to stage

  // Each part starts at a multiple of 128 bytes, and each stage at one of 1,024.
  constexpr StageLayout(const Problem& problem, const Shape& block) {
    const PackedWeight& weight = problem.weight;
    const int strips = block.n / kStripChannels;
    const bool block_scales = problem.x.quantization == Quantization::kBlock;
    groups = groups_per_stage(weight, block.k, min(block.k, kChunkDepth));
    records_drift = groups > 1 && weight.group_size != kChunkDepth;
    strip_code_bytes = block.k / kAtomDepth * atom_bytes(weight.bits);
    strip_record_bytes = groups * weight.format.bytes();
    codes_at = block.m * block.k * size_of(problem.x.type);
    records_at = codes_at + strips * strip_code_bytes;
    scales_at = round_up(records_at + strips * strip_record_bytes, 128);
    bytes = round_up(scales_at + (block_scales ? block.k / kChunkDepth * block.m * 4 : 0), 1024);
  }
};

}  // namespace mixgemm
