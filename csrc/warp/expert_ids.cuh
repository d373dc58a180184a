// Reading the caller's choices of experts.
#pragma once

#include "core/grouping.h"

namespace mixgemm {

// The load bypasses L1, so that it is also right before the PDL wait.
__device__ inline int64_t load_id(const ExpertIds& ids, int choice) {
  const int64_t index =
      ids.top_k.quotient(choice) * ids.row_stride + ids.top_k.remainder(choice) * ids.column_stride;
  return ids.wide ? static_cast<const volatile int64_t*>(ids.data)[index]
                  : static_cast<const volatile int32_t*>(ids.data)[index];
}

}  // namespace mixgemm
