// What is compiled into a GEMM kernel.
#pragma once

#include "core/layout.h"

namespace mixgemm {

// A row of the kernel list.
struct Spec {
  Shape threadblock;
  Shape warp;
  int stages;
  int max_warps;
  int registers;  // of a thread that multiplies
};

template <Spec TheSpec, class TheInput, int Bits, ScaleMode Mode>
struct GemmConfig {
  using Input = TheInput;  // Half, Bfloat16 or int8_t

  static constexpr int kBlockTokens = TheSpec.threadblock.m;
  static constexpr int kBlockChannels = TheSpec.threadblock.n;
  static constexpr int kBlockDepth = TheSpec.threadblock.k;
  static constexpr int kWarpTokens = TheSpec.warp.m;
  static constexpr int kWarpChannels = TheSpec.warp.n;
  static constexpr int kWarpDepth = TheSpec.warp.k;
  static constexpr int kStages = TheSpec.stages;
  static constexpr int kMaxWarps = TheSpec.max_warps;
  static constexpr int kRegisters = TheSpec.registers;
  static constexpr int kBits = Bits;
  static constexpr ScaleMode kMode = Mode;

  static constexpr bool kInteger = kScalarOf<Input> == Scalar::kInt8;
  static constexpr bool kGrouped = Mode != ScaleMode::kChannel;
  // A group may end within a chunk.
  static constexpr bool kFineGroups = Mode == ScaleMode::kSmallGroup || Mode == ScaleMode::kAffine;
  static constexpr int kTokenTiles = ceil_div(kWarpTokens, 8);  // an MMA is 8 tokens wide
};

}  // namespace mixgemm
