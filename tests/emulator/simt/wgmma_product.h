// The arithmetic of one warp's 16 rows of a wgmma.
#pragma once

#include "core/types.h"

namespace mixgemm::emulator {

enum class WgmmaInput { kFloat16, kBfloat16, kInt8, kE4m3 };

using WgmmaDepth = Vector<Word4, 2>;       // one row of A or one column of B
using WgmmaColumn = Vector<uint32_t, 16>;  // the bits of float32 or int32 accumulators

// `a` has each lane's fragment. Float sums round to nearest, where tensor cores keep fewer bits.
void add_wgmma_product(WgmmaInput input, const Word4 (&a)[32], const WgmmaDepth* b,
                       WgmmaColumn* accumulators, int width);

}  // namespace mixgemm::emulator
