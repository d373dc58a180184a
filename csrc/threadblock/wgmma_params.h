// The argument of a wgmma kernel, and how its block is divided into roles.
#pragma once

#include "arch/tensor_map.h"
#include "core/gemm_params.h"

namespace mixgemm {

// TMA can fill what lies outside an array with zeros, but far more slowly than it reads. So a
// ragged last tile has a tensor map of its own, with a smaller box. The rest of its stage keeps
// whatever was there, and those accumulators are dropped.
struct TileMaps {
  arch::TensorMap whole, ragged;

  constexpr const arch::TensorMap& of(int size, int tile) const {
    return size < tile ? ragged : whole;
  }
};

// A grouped product's weights have the expert as one more axis, and the ragged box of its x is one
// kTokenStep.
struct InputMaps {
  TileMaps x;                    // [token][column]
  TileMaps codes;                // [strip][row of an atom][word]
  TileMaps records;              // [strip][group][word]
  arch::TensorMap block_scales;  // [chunk][token]
};

// TMA sees a strip's codes as rows of this size, which divides an atom.
constexpr int code_row_bytes(int bits) { return bits % 4 ? atom_bytes(bits) : kAtomPlaneBytes; }

struct PipelineLayout {
  int stages;
  int stage_bytes;
  int barriers_at;
};

struct alignas(128) WgmmaParams {  // A tensor map has half that alignment before CUDA 13.
  InputMaps maps;
  arch::TensorMap out;  // [lower, upper][token][pair], if persistent; see describe_output
  Schedule schedule;
  StageLayout layout;
  PipelineLayout pipeline;
  int pace;       // cycles between the first stages' requests; see kPacedCycles
  int lookahead;  // chunks that a block prefetches into L2 as it starts
  bool persistent;
  bool evicts_weights;  // They are read only once, and should not push anything else out of L2.
};

// An SM's register file is in four quarters, each serving one warp of every warpgroup. Where the
// consumers need more than an equal share, the producer is a whole warpgroup that hands its own
// over.
struct WgmmaRoles {
  int equal_share;
  bool trades_registers;
  int registers_at_launch;
  int producer_registers;
  int producer_threads;
  bool may_persist;  // Narrower tiles leave room for a second block, which hides an epilogue too.

  constexpr explicit WgmmaRoles(const Spec& spec)
      : equal_share(512 / (spec.max_warps / 4 + 1) / 8 * 8),
        trades_registers(spec.registers > equal_share),
        registers_at_launch(min(spec.registers, equal_share)),
        producer_registers(equal_share - (spec.registers - equal_share) * (spec.max_warps / 4)),
        producer_threads(trades_registers ? 128 : 64),
        may_persist(spec.warp.m >= 64) {}
};

// A grouped kernel loads a short tile in steps of this many tokens.
inline constexpr int kTokenStep = 16;

// It has the main loop in four widths at most, since with more ptxas serializes the wgmma. An
// expert's tiles share its rows evenly, so most are nearly full. This is the width after `width`.
constexpr int narrower_width(int width, int tile_tokens) {
  if (width > tile_tokens - 2 * kTokenStep) return width - kTokenStep;
  if (width < tile_tokens - 2 * kTokenStep) return 0;
  return min(width - kTokenStep, round_up(tile_tokens / 3, kTokenStep));
}

// The shared memory in which one warpgroup stages its 16-bit output for TMA.
constexpr int output_box_bytes(const Shape& warpgroup) { return 2 * warpgroup.m * warpgroup.n; }

}  // namespace mixgemm
