// The integer operations' entry points. Each runs on the current device, and neither synchronizes
// nor allocates. `widths` are a row's segments, positive and summing to N.
#pragma once

#include <span>

#include "arch/runtime.h"
#include "core/integer.h"

namespace mixgemm {

void quantize_activations(const QuantizeProblem& problem, arch::Stream stream);

void widen_codes(const WidenProblem& problem, arch::Stream stream);

void gather_codes(const GatherProblem& problem, arch::Stream stream);

// `sums` is int32 [m][n].
void normalize(const Matrix& sums, int64_t m, const Normalization& normalization,
               std::span<const int> widths, arch::Stream stream);

// `sums` is [m][n], and 8-byte aligned.
void int8_matmul(const Int8Product& product, int32_t* sums, arch::Stream stream);

// The same codes as the two calls above, with no sums in memory.
void normalized_matmul(const Int8Product& product, const Normalization& normalization,
                       std::span<const int> widths, arch::Stream stream);

}  // namespace mixgemm
