// Describes a product's arrays to TMA, for the wgmma family.
#pragma once

#include "core/tile.h"
#include "threadblock/wgmma_params.h"

namespace mixgemm {

void describe_inputs(WgmmaParams& params, const Tile& tile);
void describe_output(WgmmaParams& params, const Tile& tile);

}  // namespace mixgemm
