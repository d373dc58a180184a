// How a product is cut into blocks and warps.
#pragma once

#include "core/types.h"

namespace mixgemm {

enum class Family : uint8_t { kDecode, kMma, kWgmma, kDp4a };

// A warp's shape is compiled into its kernel, and for the mma family so are the threadblock's shape
// and the stages. The rest is chosen at launch.
struct Tile {
  Family family;
  Shape threadblock;
  Shape warp;  // for wgmma, a warpgroup
  int stages;
  int split_k;
};

}  // namespace mixgemm
