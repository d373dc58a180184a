// Launches the expansion of a packed weight on the current device. It does not synchronize.
#pragma once

#include "arch/runtime.h"
#include "core/expansion.h"

namespace mixgemm {

// There is at least one row.
void expand_weight(WeightExpansion expansion, arch::Stream stream);

}  // namespace mixgemm
