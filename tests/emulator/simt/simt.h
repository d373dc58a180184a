// Runs a kernel's own source on the CPU, one fiber for each thread.
//
// The schedule is as hostile as the programming model allows: clusters run one at a time in
// shuffled order, a warp may run on to the next barrier before any other starts, and a lane to the
// next warp instruction. Asynchronous work completes as late as it may.
#pragma once

#include <cstddef>
#include <cstdint>

namespace mixgemm::emulator {

struct Index {
  unsigned x = 0, y = 0, z = 0;
};

// What CUDA's built-in variables hold for the running thread.
extern Index thread_index, block_index, block_shape, grid_shape;

inline constexpr int kWidestWarp = 128;
inline constexpr int kMaxThreads = 1024;
inline constexpr int kMaxClusterBlocks = 8;
inline constexpr int kMaxSharedBytes = 227 * 1024;  // as on an H100

// Lanes in a warp: a power of two from 8 to kWidestWarp. Set it between launches.
extern int warp_width;

// Every launch draws a new schedule from one sequence, which this restarts.
void seed_schedule(uint32_t seed);

struct LaunchShape {
  Index grid;
  int threads;
  int shared_bytes;
  int cluster;  // blocks along x
  bool hopper;  // Otherwise clusters and Hopper's instructions are errors, as on sm_80.
};

// Calls body(context) in every thread, and throws CudaError if the kernel misbehaves.
void run_grid(const LaunchShape& shape, void (*body)(const void*), const void* context);

// The rest is for the running thread to call.

// Ends the launch with an error that names this thread.
[[noreturn]] void fail(const char* what);

// The same for a std::string, whose header every kernel would otherwise have to compile.
template <class String>
[[noreturn]] void fail(const String& what) {
  fail(what.c_str());
}

void require_hopper(const char* instruction);

int lane();
uint8_t* shared_memory();
void check_shared(const char* instruction, const void* address, size_t bytes);
void check_global(const char* instruction, const void* address, size_t bytes);

// Waits for all of the block's threads that have not exited.
void sync_block();

// Executes once for a warp, given each lane's operands. A lane that has exited has none.
struct WarpInstruction {
  const char* name;
  void (*execute)(void* const* operands);
  bool needs_32_lanes;
};

// Waits until the whole warp has arrived at `instruction`, and it has been executed.
void converge(const WarpInstruction& instruction, void* operands);

}  // namespace mixgemm::emulator
