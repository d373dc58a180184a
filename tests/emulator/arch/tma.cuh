// TMA copies and stmatrix, each checking its alignment and bounds.
#pragma once

#include "arch/memory.cuh"
#include "arch/tensor_map.h"

namespace mixgemm::arch {

bool elect_one();

void prefetch_tensor_map(const TensorMap& map);
void tma_load(void* to, const TensorMap& map, int x, int y, uint64_t* barrier);
void tma_load(void* to, const TensorMap& map, int x, int y, int z, uint64_t* barrier,
              bool evict_first);
void tma_load(void* to, const TensorMap& map, int x, int y, int z, int w, uint64_t* barrier,
              bool evict_first);

void fence_async_proxy();
void tma_store(const TensorMap& map, int x, int y, int z, const void* from);
void tma_store(const TensorMap& map, int x, int y, int z, int w, const void* from);
void wait_for_tma_store_reads();

void store_matrices_transposed(void* row, const Word4& v);

}  // namespace mixgemm::arch
