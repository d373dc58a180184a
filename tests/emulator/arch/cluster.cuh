// The emulated GPU has no clusters. These are declared for the branches that say so to discard.
#pragma once

#include "arch/memory.cuh"

namespace mixgemm::arch {

inline constexpr bool kHasClusters = false;

void cluster_arrive();
void cluster_arrive_relaxed();
void cluster_wait();
void store_to_block(Float4* to, int rank, const Float4& value);

}  // namespace mixgemm::arch
