#include "simt/simt.h"

#include <algorithm>
#include <bit>
#include <csignal>
#include <numeric>

#include "core/errors.h"
#include "simt/block.h"

namespace mixgemm::emulator {
namespace {

std::mt19937 schedule;
thread_local bool in_kernel = false;

std::string describe(const void* address) {
  const FencedMemory& shared = Block::running().shared();
  if (shared.holds_or_fences(address)) return shared.describe(address) + " of shared memory";
  return describe_global(address);
}

// While a kernel runs, turns the faults of its plain loads and stores into errors.
class FaultTrap {
 public:
  FaultTrap() {
    struct sigaction action = {};
    action.sa_sigaction = handle;
    action.sa_flags = SA_SIGINFO | SA_NODEFER;  // The handler leaves by switching fibers.
    for (int signal : kSignals) sigaction(signal, &action, &previous_[signal]);
    in_kernel = true;
  }

  ~FaultTrap() { disarm(); }

 private:
  static constexpr int kSignals[] = {SIGSEGV, SIGILL, SIGFPE};

  static void disarm() {
    in_kernel = false;
    for (int signal : kSignals) sigaction(signal, &previous_[signal], nullptr);
  }

  static void handle(int signal, siginfo_t* info, void*) {
    if (!in_kernel) return disarm();  // Another host thread's fault, which will now recur.
    if (signal == SIGILL) fail("misaligned access");  // the trap of -fsanitize=alignment
    if (signal == SIGFPE) fail("integer division by zero");
    Block::running().fail("out of bounds: access to " + describe(info->si_addr));
  }

  inline static struct sigaction previous_[NSIG];
};

void check_launch(Index grid, int threads, int shared_bytes) {
  const auto require = [](bool holds, const std::string& what) {
    if (!holds) throw CudaError("emulator: cannot launch with " + what);
  };
  require(grid.x && grid.y && grid.z, "an empty grid");
  require(grid.x < 1u << 31 && std::max(grid.y, grid.z) < 1u << 16, "so large a grid");
  require(threads >= 1 && threads <= kMaxThreads, std::to_string(threads) + " threads");
  require(shared_bytes >= 0 && shared_bytes <= kMaxSharedBytes,
          std::to_string(shared_bytes) + " bytes of shared memory");
  require(warp_width >= 8 && warp_width <= kWidestWarp && std::has_single_bit(0u + warp_width),
          "warps of " + std::to_string(warp_width));
}

void check_access(const char* instruction, const void* address, size_t bytes, bool in_bounds) {
  if (in_bounds && reinterpret_cast<uintptr_t>(address) % bytes == 0) return;
  Block::running().fail((in_bounds ? "misaligned: " : "out of bounds: ") +
                        std::string(instruction) + " of " + describe(address));
}

}  // namespace

void seed_schedule(uint32_t seed) { schedule.seed(seed); }

void run_grid(Index grid, int threads, int shared_bytes, void (*body)(const void*),
              const void* context) {
  check_launch(grid, threads, shared_bytes);
  const std::lock_guard lock(device_mutex);
  std::vector<size_t> order(size_t{grid.x} * grid.y * grid.z);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::shuffle(order, schedule);

  grid_shape = grid;
  block_shape = {static_cast<unsigned>(threads), 1, 1};
  Block block(threads, shared_bytes, [=] { body(context); }, schedule);
  const FaultTrap trap;
  for (size_t i : order) {
    block_index = {static_cast<unsigned>(i % grid.x), static_cast<unsigned>(i / grid.x % grid.y),
                   static_cast<unsigned>(i / grid.x / grid.y)};
    block.run();
  }
}

void fail(const char* what) { Block::running().fail(what); }

int lane() { return Block::running().lane(); }

uint8_t* shared_memory() { return reinterpret_cast<uint8_t*>(Block::running().shared().data()); }

void check_shared(const char* instruction, const void* address, size_t bytes) {
  check_access(instruction, address, bytes, Block::running().shared().holds(address, bytes));
}

void check_global(const char* instruction, const void* address, size_t bytes) {
  check_access(instruction, address, bytes, is_global(address, bytes));
}

void sync_block() { Block::running().sync(); }

void converge(const WarpInstruction& instruction, void* operands) {
  Block::running().converge(instruction, operands);
}

}  // namespace mixgemm::emulator
