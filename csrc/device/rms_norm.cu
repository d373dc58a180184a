#include <stdexcept>

#include "arch/launch.h"
#include "device/rms_norm.h"
#include "kernel/rms_norm.cuh"

namespace mixgemm {

void add_rms_norm(const AddRmsNorm& norm, Scalar type, int rows, arch::Stream stream) {
  const int threads = round_up(ceil_div(norm.vectors, AddRmsNorm::kVectorsPerThread), 32);
  if (threads > AddRmsNorm::kMaxThreads) throw std::invalid_argument("the rows are too wide");
  const arch::Launch launch{.grid = {static_cast<unsigned>(rows)},
                            .threads = threads,
                            .shared_bytes = threads / 32 * int{sizeof(float)},
                            .stream = stream,
                            .pdl = true,
                            .prefers_l1 = true};
  if (type == Scalar::kFloat16)
    arch::launch<add_rms_norm_kernel<Half>>(launch, norm);
  else
    arch::launch<add_rms_norm_kernel<Bfloat16>>(launch, norm);
}

}  // namespace mixgemm
