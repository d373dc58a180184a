#include "simt/mbarrier.h"

#include <algorithm>

#include "simt/cluster.h"

namespace mixgemm::emulator {
namespace {

constexpr uint64_t kInitialized = 0x16b;  // Neither poison nor zeros have this tag.
constexpr int kMaxArrivals = (1 << 16) - 1, kMaxBytes = (1 << 20) - 1;

}  // namespace

Mbarrier::Mbarrier(Block& block, uint64_t* address) : block_(&block), address_(address) {
  require_hopper("mbarrier");
  if (!block.shared.holds(address, sizeof(State))) fail("an mbarrier is outside shared memory");
  if (reinterpret_cast<uintptr_t>(address) % sizeof(State)) fail("misaligned: " + name());
}

void Mbarrier::init(int arrivals) {
  if (arrivals < 1 || arrivals > kMaxArrivals)
    fail(name() + " cannot count " + std::to_string(arrivals) + " arrivals");
  const uint64_t count = arrivals;
  *reinterpret_cast<State*>(address_) = {kInitialized, 0, count, count, 0};
}

void Mbarrier::arrive(int expected_bytes) {
  State& now = state();
  if (now.missing_arrivals == 0) fail("too many arrivals at " + name());
  if (expected_bytes < 0 || expected_bytes > kMaxBytes - now.missing_bytes)
    fail(name() + " cannot expect " + std::to_string(expected_bytes) + " bytes");
  now.missing_bytes += expected_bytes;
  --now.missing_arrivals;
  end_phase_if_complete();
}

void Mbarrier::wait_for_phase(int parity) {
  const WaitReason reason = [this] {
    return name() + ", which lacks " + std::to_string(state().missing_arrivals) + " arrivals and " +
           std::to_string(state().missing_bytes) + " bytes";
  };
  while (state().parity == (parity & 1u))
    Cluster::running().wait(block_->at_mbarrier[address_], reason);
}

void Mbarrier::start_transfer(void* to, int bytes, std::function<void()> write) {
  if (block_->live_threads == 0) fail("a store to a block that has exited");
  state();  // The bytes may land at once, so the mbarrier must be initialized by now.
  std::memset(to, kPoison, bytes);
  Cluster::running().start({block_, address_, [*this, bytes, write = std::move(write)]() mutable {
                              write();
                              state().missing_bytes -= bytes;
                              end_phase_if_complete();
                            }});
}

Mbarrier::State& Mbarrier::state() const {
  State& now = *reinterpret_cast<State*>(address_);
  if (now.tag != kInitialized) fail(name() + " is not initialized, or was overwritten");
  return now;
}

// Transfers land only when no thread can run, so any that belongs to this phase has been started.
void Mbarrier::end_phase_if_complete() {
  State& now = state();
  if (now.missing_arrivals > 0 || now.missing_bytes > 0) return;
  Cluster& cluster = Cluster::running();
  if (now.missing_bytes < 0 ||
      std::ranges::count(cluster.transfers(), address_, &Transfer::mbarrier))
    fail(name() + " expects fewer bytes than are sent to it");
  now.parity ^= 1;
  now.missing_arrivals = now.arrivals;
  cluster.wake(block_->at_mbarrier[address_]);
}

std::string Mbarrier::name() const {
  return "the mbarrier at " + block_->shared.describe(address_);
}

}  // namespace mixgemm::emulator
