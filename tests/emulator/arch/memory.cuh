// Loads, asynchronous copies and ldmatrix, each checking its alignment and bounds.
#pragma once

#include "core/types.h"

namespace mixgemm::arch {

uint32_t shared_address(const void* pointer);

Word4 load_streaming(const void* from);
void prefetch_to_l2(const void* from, int bytes, bool evict_first = false);

void copy_async(void* to, const void* from, bool valid = true);
void commit_copies();
void wait_for_copies(int pending_groups);

template <int Pending>
void wait_for_copies() {
  wait_for_copies(Pending);
}

Word4 load_matrices(const void* row);

}  // namespace mixgemm::arch
