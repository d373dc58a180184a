// The sum of two arrays, and its RMSNorm.
#pragma once

#include "core/types.h"

namespace mixgemm {

// The arrays are dense rows of 16-bit values, in aligned vectors of eight.
struct AddRmsNorm {
  static constexpr int kVectorsPerThread = 2, kMaxThreads = 1024;

  const Word4* x;
  const Word4* residual;
  const Word4* gains;  // one row, which no earlier kernel may still be writing
  Word4* normed;
  Word4* total;
  int vectors;  // in a row
  float epsilon;
};

}  // namespace mixgemm
