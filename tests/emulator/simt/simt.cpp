#include "simt/simt.h"

#include <algorithm>
#include <bit>
#include <csignal>
#include <numeric>

#include "core/errors.h"
#include "simt/cluster.h"

namespace mixgemm::emulator {
namespace {

std::mt19937 schedule;
thread_local bool in_kernel = false;

std::string describe(const void* address) {
  const FencedMemory& shared = Cluster::running().block().shared;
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
    Cluster::running().fail("out of bounds: access to " + describe(info->si_addr));
  }

  inline static struct sigaction previous_[NSIG];
};

void check_launch(const LaunchShape& shape) {
  const auto [grid, threads, shared_bytes, cluster, hopper] = shape;
  const auto require = [](bool holds, const std::string& what) {
    if (!holds) throw CudaError("emulator: cannot launch with " + what);
  };
  require(grid.x && grid.y && grid.z, "an empty grid");
  require(grid.x < 1u << 31 && std::max(grid.y, grid.z) < 1u << 16, "so large a grid");
  require(threads >= 1 && threads <= kMaxThreads, std::to_string(threads) + " threads");
  require(shared_bytes >= 0 && shared_bytes <= kMaxSharedBytes,
          std::to_string(shared_bytes) + " bytes of shared memory");
  require(hopper || cluster == 1, "clusters on sm_80");
  require(cluster >= 1 && cluster <= kMaxClusterBlocks && grid.x % cluster == 0,
          "clusters of " + std::to_string(cluster) + " in a grid of " + std::to_string(grid.x));
  require(warp_width >= 8 && warp_width <= kWidestWarp && std::has_single_bit(0u + warp_width),
          "warps of " + std::to_string(warp_width));
}

void check_access(const char* instruction, const void* address, size_t bytes, bool in_bounds) {
  if (in_bounds && reinterpret_cast<uintptr_t>(address) % bytes == 0) return;
  Cluster::running().fail((in_bounds ? "misaligned: " : "out of bounds: ") +
                          std::string(instruction) + " of " + describe(address));
}

}  // namespace

Index thread_index, block_index, block_shape, grid_shape;
int warp_width = 32;

void seed_schedule(uint32_t seed) { schedule.seed(seed); }

void run_grid(const LaunchShape& shape, void (*body)(const void*), const void* context) {
  check_launch(shape);
  const std::lock_guard lock(device_mutex);
  const Index grid = shape.grid;
  std::vector<size_t> order(size_t{grid.x} / shape.cluster * grid.y * grid.z);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::shuffle(order, schedule);

  grid_shape = grid;
  block_shape = {static_cast<unsigned>(shape.threads), 1, 1};
  Cluster cluster(shape, [=] { body(context); }, schedule);
  const FaultTrap trap;
  for (size_t number : order) {
    const size_t i = number * shape.cluster;
    cluster.run({static_cast<unsigned>(i % grid.x), static_cast<unsigned>(i / grid.x % grid.y),
                 static_cast<unsigned>(i / grid.x / grid.y)});
  }
}

void fail(const char* what) { Cluster::running().fail(what); }

void require_hopper(const char* instruction) {
  if (!Cluster::running().is_hopper()) fail(std::string("sm_80 has no ") + instruction);
}

int lane() { return Cluster::running().thread().lane; }

uint8_t* shared_memory() {
  return reinterpret_cast<uint8_t*>(Cluster::running().block().shared.data());
}

void check_shared(const char* instruction, const void* address, size_t bytes) {
  check_access(instruction, address, bytes,
               Cluster::running().block().shared.holds(address, bytes));
}

void check_global(const char* instruction, const void* address, size_t bytes) {
  check_access(instruction, address, bytes, is_global(address, bytes));
}

void sync_block() {
  Cluster& cluster = Cluster::running();
  cluster.sync(cluster.block().barriers[0], cluster.block().live_threads,
               [] { return "the block's barrier"; });
}

void converge(const WarpInstruction& instruction, void* operands) {
  Cluster::running().converge(instruction, operands);
}

}  // namespace mixgemm::emulator
