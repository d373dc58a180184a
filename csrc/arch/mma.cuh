// Warp-wide matrix products: accumulators[16 x 8] += a[16 x depth] * b[depth x 8].
//
// Lane 4g + t holds accumulators (g, 2t), (g, 2t + 1), (g + 8, 2t) and (g + 8, 2t + 1). With the
// depth cut into words, it holds word t of rows g and g + 8 of a, then word t + 4 of both, and
// words t and t + 4 of column g of b.
#pragma once

#include "core/types.h"

namespace mixgemm::arch {

// Half or Bfloat16, 16 deep.
template <class T>
__device__ inline void mma(Float4& accumulators, const Word4& a, uint32_t b0, uint32_t b1) {
  if constexpr (kScalarOf<T> == Scalar::kFloat16)
    asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32"
        " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(accumulators[0]), "+f"(accumulators[1]), "+f"(accumulators[2]), "+f"(accumulators[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
  else
    asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32"
        " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(accumulators[0]), "+f"(accumulators[1]), "+f"(accumulators[2]), "+f"(accumulators[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

// Signed bytes, 32 deep.
__device__ inline void mma_int8(Int4& accumulators, const Word4& a, uint32_t b0, uint32_t b1) {
  asm("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32"
      " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+r"(accumulators[0]), "+r"(accumulators[1]), "+r"(accumulators[2]), "+r"(accumulators[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

// Signed bytes, 16 deep.
__device__ inline void mma_int8(Int4& accumulators, uint32_t a0, uint32_t a1, uint32_t b) {
  asm("mma.sync.aligned.m16n8k16.row.col.s32.s8.s8.s32"
      " {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
      : "+r"(accumulators[0]), "+r"(accumulators[1]), "+r"(accumulators[2]), "+r"(accumulators[3])
      : "r"(a0), "r"(a1), "r"(b));
}

}  // namespace mixgemm::arch
