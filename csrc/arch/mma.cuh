// mma.sync, the warp-wide tensor core product: accumulators[16 x 8] += A[16 x K] * B[K x 8].
//
// Lane 4g + t holds accumulators (g, 2t), (g, 2t + 1), (g + 8, 2t) and (g + 8, 2t + 1). With K cut
// into 32-bit words, its A fragment is word t of rows g and g + 8, then word t + 4 of both. Its B
// fragment is words t and t + 4 of column g.
#pragma once

#include "arch/operand_types.cuh"

namespace mixgemm::arch {

// m16n8k16, for Half or Bfloat16.
template <class T>
__device__ inline void mma(Float4& accumulators, const Word4& a, uint32_t b0, uint32_t b1) {
  if constexpr (is_half<T>())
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

// m16n8k32, for int8.
__device__ inline void mma_int8(Int4& accumulators, const Word4& a, uint32_t b0, uint32_t b1) {
  asm("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32"
      " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+r"(accumulators[0]), "+r"(accumulators[1]), "+r"(accumulators[2]), "+r"(accumulators[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

// m16n8k16, for int8.
__device__ inline void mma_int8(Int4& accumulators, uint32_t a0, uint32_t a1, uint32_t b) {
  asm("mma.sync.aligned.m16n8k16.row.col.s32.s8.s8.s32"
      " {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
      : "+r"(accumulators[0]), "+r"(accumulators[1]), "+r"(accumulators[2]), "+r"(accumulators[3])
      : "r"(a0), "r"(a1), "r"(b));
}

}  // namespace mixgemm::arch
