// What is compiled into a GEMM kernel: a tile, a weight format, an input type and a scheduler.
// Main loops ask these types for their traits, and never name one. docs/formats.md lists the
// traits.
#pragma once

#include "core/problem.h"
#include "core/tile.h"

namespace mixgemm {

// A weight format: how a weight's codes are stored, and how they are scaled.
template <class TheCode, class TheScales>
struct Format {
  using Code = TheCode;
  using Scales = TheScales;
};

template <Spec TheSpec, class TheFormat, class TheInput, class TheScheduler>
struct GemmConfig {
  using Code = typename TheFormat::Code;
  using Scales = typename TheFormat::Scales;
  using Input = TheInput;
  using Element = typename Input::Element;
  using Scheduler = TheScheduler;

  static constexpr Spec kSpec = TheSpec;
  static constexpr int kBlockTokens = TheSpec.threadblock.m;
  static constexpr int kBlockChannels = TheSpec.threadblock.n;
  static constexpr int kBlockDepth = TheSpec.threadblock.k;
  static constexpr int kWarpTokens = TheSpec.warp.m;
  static constexpr int kWarpChannels = TheSpec.warp.n;
  static constexpr int kWarpDepth = TheSpec.warp.k;
  static constexpr int kStages = TheSpec.stages;
  static constexpr int kRegisters = TheSpec.registers;
  static constexpr int kTokenTiles = ceil_div(kWarpTokens, 8);  // an MMA is 8 tokens wide

  static constexpr int kBits = Code::kBits;
  // The main loop reads a record for each group.
  static constexpr bool kGroupScales = Scales::kMinGroupDepth > 0;
  // A group may end within a chunk.
  static constexpr bool kFineGroups = kGroupScales && Scales::kMinGroupDepth < kChunkDepth;
  // With quantized input, the MMA's accumulators are scaled into float32 after every chunk.
  static constexpr bool kDrainsEachChunk = kGroupScales || Input::kDrainsEachChunk;

  static constexpr bool accepts(const Problem& problem) {
    return problem.weight.bits == kBits && problem.weight.code_type == Code::kType &&
           Scales::accepts(problem.weight) && Input::accepts(problem.x) &&
           (!Input::kQuantized || kDrainsEachChunk || problem.weight.k <= kMaxExactDepth);
  }
};

// What the epilogue must still do to a main loop's accumulators.
struct OutputScaling {
  bool channel_scales = false;  // multiply by the weight's `channel_scales`
  float unit = 1;               // and by this
};

}  // namespace mixgemm
