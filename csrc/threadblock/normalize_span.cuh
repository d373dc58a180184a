// One segment of one row as a Span (see team.cuh), for the normalizer and the fused product.
#pragma once

#include <mixgemm/normalize.cuh>

#include "arch/arithmetic.cuh"
#include "core/integer.h"

namespace mixgemm {

// A residual's or a bias's part of a span, `Columns` at a time. One that is absent reads as zeros.
template <int Columns>
class Addend {
 public:
  using Words = Vector<int32_t, Columns>;

  __device__ Addend(const Matrix& matrix, int64_t row, int column)
      : matrix_(matrix),
        data_(static_cast<const int8_t*>(matrix.data) +
              (row * matrix.row_stride + column * matrix.column_stride) * size_of(matrix.type)) {}

  // Each type has its own registers: two loads into one would wait for each other, even if only
  // one of them runs.
  struct Loaded {
    Words words;
    int32_t bytes;
  };

  __device__ Loaded load(int index, bool exists) const {
    const int64_t offset = Columns == 1 ? index * matrix_.column_stride : index;
    Loaded loaded{};
    if (exists && matrix_.type == Scalar::kInt32)
      loaded.words = reinterpret_cast<const Words*>(data_)[offset];
    if (exists && matrix_.type == Scalar::kInt8)
      loaded.bytes = Columns == 1 ? data_[offset] : reinterpret_cast<const int32_t*>(data_)[offset];
    return loaded;
  }

  __device__ static int32_t value(const Loaded& loaded, int column) {
    return loaded.words[column] + static_cast<int8_t>(loaded.bytes >> 8 * column);
  }

 private:
  const Matrix& matrix_;
  const int8_t* data_;
};

// A piece is 4 columns where everything is aligned to that, and 1 elsewhere.
template <int Columns, bool MayAdd, int Held>
class NormalizeSpan {
 public:
  static constexpr int kColumns = Columns;
  static constexpr int kHeld = Held;

  using Sums = Vector<int32_t, kColumns>;

  struct Piece {
    Sums sums;
    typename Addend<kColumns>::Loaded residual;
    float values[kColumns];  // what measure makes of them
  };

  const int pieces;

  // `sums` are the span's own, in global or shared memory; null if the caller fills them in.
  __device__ NormalizeSpan(const Normalization& normalization, const int32_t* sums,
                           int64_t sum_stride, int64_t row, int first_column, unsigned width)
      : pieces(width / kColumns),
        normalization_(normalization),
        sums_(reinterpret_cast<const Sums*>(sums)),
        sum_stride_(kColumns == 1 ? sum_stride : 1),
        residual_(normalization.residual, row, first_column),
        bias_(normalization.bias, 0, first_column),
        codes_(normalization.codes + row * normalization.n + first_column),
        row_(row) {}

  __device__ Piece load(int index) const {
    Piece piece{};
    if (index < pieces) piece.sums = sums_[index * sum_stride_];
    if (MayAdd) piece.residual = residual_.load(index, index < pieces);
    return piece;
  }

  __device__ Piece load_without_sums(int index) const {
    Piece piece{};
    if (MayAdd) piece.residual = residual_.load(index, index < pieces);
    return piece;
  }

  // Rounding to float32 keeps the order, so it may come before the saturation and the maximum.
  __device__ uint32_t measure(Piece& piece, int index) const {
    const auto shifted = [&](int i) { return piece.sums[i] >> normalization_.shift; };
    if (MayAdd && normalization_.has_addends()) {
      const auto bias = bias_.load(index, index < pieces);
#pragma unroll
      for (int i = 0; i < kColumns; ++i) {
        const int64_t sum =
            int64_t{shifted(i)} + residual_.value(piece.residual, i) + bias_.value(bias, i);
        piece.values[i] = fminf(fmaxf(static_cast<float>(sum), -0x1p31f), 0x1p31f);
      }
    } else {
#pragma unroll
      for (int i = 0; i < kColumns; ++i) piece.values[i] = static_cast<float>(shifted(i));
    }
    float largest = fabsf(piece.values[0]);
#pragma unroll
    for (int i = 1; i < kColumns; ++i) largest = fmaxf(largest, fabsf(piece.values[i]));
    return arch::as_bits(largest);
  }

  __device__ float encoder(uint32_t largest) const {
    return detail::normalizing_factor(arch::as_float(largest));
  }

  __device__ void store(const Piece& piece, int index, float factor) const {
    const auto code = [&](int i) { return detail::normalized_code(piece.values[i], factor); };
    if constexpr (kColumns == 1)
      codes_[index] = static_cast<int8_t>(code(0));
    else
      reinterpret_cast<uint32_t*>(codes_)[index] =
          arch::permute_bytes(arch::permute_bytes(code(0), code(1), 0x40),
                              arch::permute_bytes(code(2), code(3), 0x40), 0x5410);
  }

  __device__ void store_scale(int segment, uint32_t largest) const {
    if (normalization_.scales)
      normalization_.scales[row_ * normalization_.segments + segment] =
          arch::divide(arch::as_float(largest), 127);
  }

 private:
  const Normalization& normalization_;
  const Sums* sums_;
  int64_t sum_stride_;
  Addend<kColumns> residual_, bias_;
  int8_t* codes_;
  int64_t row_;
};

}  // namespace mixgemm
