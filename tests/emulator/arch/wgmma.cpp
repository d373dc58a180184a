#include "arch/wgmma.cuh"

#include "simt/cluster.h"

namespace mixgemm::arch {
namespace {

using emulator::Cluster;
using emulator::WgmmaInput;

void require_warpgroup(const char* instruction) {
  emulator::require_hopper(instruction);
  if ((emulator::thread_index.x | 127) >= emulator::block_shape.x)
    emulator::fail(std::string(instruction) + " needs a whole warpgroup of 128 threads");
}

void execute_wgmma(void* const* operands) {
  const emulator::Thread& thread = Cluster::running().thread();
  require_warpgroup("wgmma");
  thread.warp->wgmmas.issue(operands, thread.wgmma_commits);
}

void execute_wait(void* const* operands) {
  const emulator::Thread& thread = Cluster::running().thread();
  require_warpgroup("wgmma");
  thread.warp->wgmmas.retire_before(thread.wgmma_commits - *static_cast<int*>(operands[0]));
}

constexpr emulator::WarpInstruction kWgmma{"wgmma", execute_wgmma, true};
constexpr emulator::WarpInstruction kWait{"wgmma.wait_group", execute_wait, true};
constexpr emulator::WarpInstruction kSetRegisterLimit{
    "setmaxnreg", [](void* const*) { require_warpgroup("setmaxnreg"); }, true};

}  // namespace

uint64_t panel_descriptor(const void* panel) {
  constexpr uint64_t kSwizzle128 = 1ull << 62, kEightRows = (1024ull / 16) << 32;
  return kSwizzle128 | kEightRows | (shared_address(panel) & 0x3ffff) / 16;
}

// Neither of these brings the lanes together, which would cost as much as a narrow product.
void wgmma_fence() { emulator::require_hopper("wgmma"); }
void wgmma_commit() { ++Cluster::running().thread().wgmma_commits; }

void wgmma_wait(int pending_groups) { emulator::converge(kWait, &pending_groups); }

void set_register_limit(int registers) {
  if (registers < 24 || registers > 256 || registers % 8)
    emulator::fail("setmaxnreg needs a multiple of 8 from 24 to 256");
  emulator::converge(kSetRegisterLimit, nullptr);
}

void sync_threads(int number, int threads) {
  if (number < 1 || number >= emulator::Block::kBarriers || threads < 32 || threads % 32)
    emulator::fail("bar.sync needs a barrier from 1 to 15, and a count of whole warps");
  Cluster& cluster = Cluster::running();
  emulator::Barrier& barrier = cluster.block().barriers[number];
  if (barrier.arrived > 0 && barrier.expected != threads)
    emulator::fail("threads disagree about the count of barrier " + std::to_string(number));
  barrier.expected = threads;
  cluster.sync(barrier, threads, [number] { return "barrier " + std::to_string(number); });
}

bool sync_threads_and(int number, int threads, bool condition) {
  sync_threads(number, threads);
  emulator::Barrier& barrier = Cluster::running().block().barriers[number];
  const int before = barrier.objections;
  sync_threads(number, threads);
  barrier.objections += !condition;
  sync_threads(number, threads);
  return barrier.objections == before;
}

template <class T>
void issue_wgmma(void* accumulators, int width, const Word4& a, uint64_t b, bool add) {
  constexpr WgmmaInput kInput = kIsSame<T, Half>       ? WgmmaInput::kFloat16
                                : kIsSame<T, Bfloat16> ? WgmmaInput::kBfloat16
                                : kIsSame<T, E4m3>     ? WgmmaInput::kE4m3
                                                       : WgmmaInput::kInt8;
  emulator::WgmmaOperands operands{kInput, width, static_cast<uint32_t*>(accumulators), &a, b, add};
  emulator::converge(kWgmma, &operands);
}

template void issue_wgmma<Half>(void*, int, const Word4&, uint64_t, bool);
template void issue_wgmma<Bfloat16>(void*, int, const Word4&, uint64_t, bool);
template void issue_wgmma<E4m3>(void*, int, const Word4&, uint64_t, bool);
template void issue_wgmma<int8_t>(void*, int, const Word4&, uint64_t, bool);

}  // namespace mixgemm::arch
