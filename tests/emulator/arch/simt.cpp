#include "arch/simt.cuh"

namespace mixgemm::arch {
namespace {

struct Shuffle {
  uint32_t value;
  int source;
  uint32_t result = ~0u;  // the poison that a lane which has exited gives
};

void execute_shuffle(void* const* operands) {
  for (int lane = 0; lane < warp_size(); ++lane) {
    auto* shuffle = static_cast<Shuffle*>(operands[lane]);
    if (shuffle && operands[shuffle->source])
      shuffle->result = static_cast<Shuffle*>(operands[shuffle->source])->value;
  }
}

constexpr emulator::WarpInstruction kShuffle{"shfl", execute_shuffle, false};
constexpr emulator::WarpInstruction kSyncWarp{"bar.warp", [](void* const*) {}, false};

}  // namespace

void sync_warp() { emulator::converge(kSyncWarp, nullptr); }

uint32_t shuffle_word(uint32_t value, int lane) {
  Shuffle shuffle{value, lane & (warp_size() - 1)};
  emulator::converge(kShuffle, &shuffle);
  return shuffle.result;
}

}  // namespace mixgemm::arch
