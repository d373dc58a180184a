// Warp-wide matrix products. Float sums round to nearest, where tensor cores may truncate.
#pragma once

#include "core/types.h"

namespace mixgemm::arch {

template <class T>
void mma(Float4& sums, const Word4& a, uint32_t b0, uint32_t b1);

void mma_int8(Int4& sums, const Word4& a, uint32_t b0, uint32_t b1);
void mma_int8(Int4& sums, uint32_t a0, uint32_t a1, uint32_t b);

}  // namespace mixgemm::arch
