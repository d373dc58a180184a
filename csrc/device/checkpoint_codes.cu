#include "arch/launch.h"
#include "device/checkpoint_codes.h"
#include "kernel/checkpoint_codes.cuh"

namespace mixgemm {

void unpack_checkpoint_codes(const CheckpointCodes& from, arch::Stream stream) {
  const auto blocks = static_cast<unsigned>(ceil_div(from.n, kCheckpointRows) *
                                            ceil_div(from.k, kCheckpointColumns));
  arch::launch<unpack_checkpoint_codes_kernel>(
      {.grid = {blocks}, .threads = kCheckpointColumns, .stream = stream}, from);
}

}  // namespace mixgemm
