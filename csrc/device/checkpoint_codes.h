// Unpacking a checkpoint's codes on the GPU, which a host core would take far longer to do.
#pragma once

#include "arch/runtime.h"
#include "core/checkpoint_codes.h"

namespace mixgemm {

void unpack_checkpoint_codes(const CheckpointCodes& from, arch::Stream stream);

}  // namespace mixgemm
