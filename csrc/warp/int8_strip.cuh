// One warp's int8 product of 8 tokens and 16 columns, loaded straight into the MMA's registers.
#pragma once

#include "arch/memory.cuh"
#include "arch/mma.cuh"
#include "core/integer.h"

namespace mixgemm {

// Lane 4g + t receives columns 4t to 4t + 3 of token g.
//
// The order of k is free, so a lane's 16 bytes feed the MMA as they come. Eight lanes load at a
// time, from two rows, and would meet in L1's banks if both took the same half of a 128-byte line.
// So odd rows take the halves in the other order. The MMA's 16 rows are both halves of 8 tokens,
// and the sums in which unlike halves met are dropped.
class Int8Strip {
 public:
  static constexpr int kTokens = 8, kColumns = 16;

  // Reads nothing. Tokens and columns past the end repeat the last.
  __device__ Int8Strip(const Int8Product& product, int first_token, int first_column,
                       int end_column)
      : k_(product.k) {
    const auto row = [](const Matrix& matrix, unsigned index, unsigned end) {
      return &matrix.at<int8_t>(min(index, end - 1), 0) + offset(0);
    };
    const unsigned column = first_column + group() / 2 * 4 + group() % 2;
    a_ = row(product.a, first_token + group(), product.m);
    b_[0] = row(product.b, column, end_column);
    b_[1] = row(product.b, column + 2, end_column);
  }

  // Call it once.
  __device__ Int4 multiply() {
    Int4 sums[2][2] = {};
#pragma unroll 1
    for (; k_ >= kDepth; k_ -= kDepth, a_ += kDepth, b_[0] += kDepth, b_[1] += kDepth)
      accumulate<true>(sums);
    if (k_ > 0) accumulate<false>(sums);

    Int4 result;
#pragma unroll
    for (int j = 0; j < 2; ++j) {
      const Int4 &first = sums[j][0], &second = sums[j][1];
      result[2 * j] = group() % 2 ? first[2] + second[0] : first[0] + second[2];
      result[2 * j + 1] = group() % 2 ? first[1] + second[3] : first[3] + second[1];
    }
    return result;
  }

 private:
  static constexpr int kLineBytes = 128;
  static constexpr int kLines = 2;  // of each row, in flight at once
  static constexpr int kDepth = kLines * kLineBytes;

  __device__ static unsigned group() { return threadIdx.x % 32 / 4; }
  __device__ static int offset(int half) { return ((threadIdx.x % 8) ^ (4 * half)) * 16; }

  template <bool Whole>
  __device__ void accumulate(Int4 (&sums)[2][2]) const {
    Word4 a[2 * kLines] = {}, b[2 * kLines][2] = {};
#pragma unroll
    for (int i = 0; i < 2 * kLines; ++i) {
      const int line = i / 2 * kLineBytes, turn = offset(i % 2) - offset(0);
      if (!Whole && line + offset(i % 2) >= k_) continue;
      a[i] = *reinterpret_cast<const Word4*>(a_ + turn + line);
#pragma unroll
      for (int j = 0; j < 2; ++j) b[i][j] = arch::load_streaming(b_[j] + turn + line);
    }
#pragma unroll
    for (int i = 0; i < 2 * kLines; i += 2)
#pragma unroll
      for (int word = 0; word < 4; word += 2) {
        const Word4 tokens{a[i][word], a[i + 1][word], a[i][word + 1], a[i + 1][word + 1]};
#pragma unroll
        for (int half = 0; half < 2; ++half)
#pragma unroll
          for (int j = 0; j < 2; ++j)
            arch::mma_int8(sums[j][half], tokens, b[i + half][j][word], b[i + half][j][word + 1]);
      }
  }

  const int8_t* a_;
  const int8_t* b_[2];  // one for each MMA's 8 columns
  int k_;               // still to go
};

}  // namespace mixgemm
