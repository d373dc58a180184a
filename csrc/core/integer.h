// What the integer operations read and write. Strides count elements, and no extent but K is 0.
#pragma once

#include "core/matrix.h"
#include "core/problem.h"

namespace mixgemm {

// Whether each row can be read in aligned vectors of `count` elements.
inline bool has_vectors(const Matrix& matrix, int count) {
  if (!matrix.present()) return true;
  return matrix.column_stride == 1 && matrix.row_stride % count == 0 &&
         reinterpret_cast<uintptr_t>(matrix.data) % min(16, count * size_of(matrix.type)) == 0;
}

// Floating-point rows to the quantized Activations of a product.
struct QuantizeProblem {
  Matrix x;  // [m][k]
  int m;
  int k;
  int padded_k;  // whole chunks
  Quantization quantization;
  int8_t* codes;  // [m][padded_k], in byte_of_column's order; 16-byte aligned
  float* scales;  // [m], or [chunks][block_scale_stride(m)]
  // [padded_k]: the column of x that each column takes, or -1 for a zero. Null keeps x's order.
  const int32_t* columns = nullptr;
  Scalar code_type = Scalar::kInt8;  // or kE4m3
};

// Quantized Activations to float16 ones. Codes with a scale per row keep their values and scales.
// Those with block scales are multiplied by them, relative to a new scale for the row.
struct WidenProblem {
  const Word4* codes;  // [m][k] bytes, in byte_of_column's order
  Scalar code_type;
  int m;
  int k;                      // whole chunks
  const float* block_scales;  // as in Activations, or null
  Word4* halves;              // [m][k] float16
  float* row_scales;          // [m], written only with block_scales
};

// A copy of int8 rows. Either side may be `packed`, in byte_of_column's order.
struct GatherProblem {
  Matrix from;  // [m][k]; further columns read as zeros
  bool from_packed;
  int8_t* to;  // [m][width]
  bool to_packed;
  int64_t m;
  int k;
  int width;
  const int32_t* columns = nullptr;  // [width], as in QuantizeProblem
};

// What turns int32 sums [m][n] into codes: each segment of saturate((sum >> shift) + residual +
// bias) is scaled by its largest magnitude.
struct Normalization {
  int8_t* codes;            // [m][n]; 4-byte aligned
  float* scales = nullptr;  // [m][segments], if wanted
  int n;
  int segments = 1;
  int shift = 0;    // 0 to 31
  Matrix residual;  // int8 or int32
  Matrix bias;      // the same, as one row

  constexpr bool has_addends() const { return residual.present() || bias.present(); }
};

// The neighbouring segments that one launch covers.
struct SegmentTable {
  static constexpr int kCapacity = 64;

  int first = 0;  // among all the segments of a row
  int count = 0;
  int starts[kCapacity + 1] = {};

  constexpr int width(int segment) const { return starts[segment + 1] - starts[segment]; }
};

// a [m][k] times the transpose of b [n][k]. Both are int8, in whole, aligned vectors of 16.
// Sums wrap, which takes a K of 2^17.
struct Int8Product {
  Matrix a;
  Matrix b;
  int64_t m;
  int n;
  int k;
};

}  // namespace mixgemm
