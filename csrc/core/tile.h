// How a product is cut into blocks and warps.
#pragma once

#include "core/types.h"

namespace mixgemm {

enum class Family : uint8_t { kDecode, kMma, kWgmma, kDp4a };

// The part of a tile that is compiled into a kernel: a row of catalog/tiles.csv.
struct Spec {
  Family family;
  Shape threadblock;  // the smallest that the kernel runs; the only one, in the mma family
  Shape warp;         // for wgmma, a warpgroup
  int stages;
  int max_warps;  // that multiply, along N and K together
  int registers;  // of a thread that multiplies
};

// A launch of such a kernel.
struct Tile {
  Family family;
  Shape threadblock;
  Shape warp;
  int stages;
  int split_k;

  // The warps, or warpgroups, that divide K within a block.
  constexpr int slices() const { return threadblock.k / warp.k; }

  constexpr int multiplying_warps() const {
    return threadblock.m / warp.m * (threadblock.n / warp.n) * slices() *
           (family == Family::kWgmma ? 4 : 1);
  }
};

}  // namespace mixgemm
