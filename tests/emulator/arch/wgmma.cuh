// Warpgroup products, named barriers and setmaxnreg. A warpgroup's warps run independently.
#pragma once

#include "arch/memory.cuh"
#include "arch/operand_types.cuh"

namespace mixgemm::arch {

uint64_t panel_descriptor(const void* panel);

void wgmma_fence();
void wgmma_commit();
void wgmma_wait(int pending_groups);

template <int Pending>
void wgmma_wait() {
  wgmma_wait(Pending);
}

template <class Registers>
void pin(Registers&) {}

void set_register_limit(int registers);

template <int Registers>
void shrink_registers() {
  set_register_limit(Registers);
}

template <int Registers>
void grow_registers() {
  set_register_limit(Registers);
}

void sync_threads(int barrier, int threads);
bool sync_threads_and(int barrier, int threads, bool condition);

template <class T>
void issue_wgmma(void* accumulators, int width, const Word4& a, uint64_t b, bool add);

template <class T, class Accumulator, int Tiles>
void wgmma(Accumulator (&accumulators)[Tiles], const Word4& a, uint64_t b, bool add) {
  check_wgmma_types<T, Accumulator>();
  constexpr int kWidth = 8 * Tiles, kStep = kWidth <= 32 ? 8 : kWidth <= 192 ? 16 : 32;
  static_assert(kWidth <= 256 && kWidth % kStep == 0, "csrc/arch/wgmma.cuh lacks this width");
  issue_wgmma<T>(accumulators, kWidth, a, b, add);
}

}  // namespace mixgemm::arch
