#pragma once

#include "arch/runtime.h"
#include "core/rms_norm.h"

namespace mixgemm {

void add_rms_norm(const AddRmsNorm& norm, Scalar type, int rows, arch::Stream stream);

}  // namespace mixgemm
