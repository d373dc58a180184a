// The state of one block's threads, warps and barriers. Cluster schedules them.
#pragma once

#include <deque>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "simt/async_copies.h"
#include "simt/fiber.h"
#include "simt/memory.h"
#include "simt/simt.h"
#include "simt/wgmma_queue.h"

namespace mixgemm::emulator {

struct Block;
struct Thread;

using Threads = std::vector<Thread*>;

// Says what a thread waits for, in the report of a deadlock.
using WaitReason = std::function<std::string()>;

struct Barrier {
  int64_t phase = 0;
  int arrived = 0;
  int expected = 0;    // for a named barrier, the count that its first arrival gave
  int objections = 0;  // how often a thread has ever brought a false condition to bar.red
  Threads waiting;
};

// The shared memory that a TMA store reads, and what it held when the store began.
struct TmaStore {
  const uint8_t* from;
  std::vector<uint8_t> contents;
};

struct Warp {
  Block* block;
  int live_lanes = 0;
  Threads ready;    // These run in the warp's present turn,
  Threads woken;    // these in its next,
  Threads stalled;  // and these once no other warp can run.
  Threads at_instruction;
  const WarpInstruction* instruction = nullptr;
  void* operands[kWidestWarp] = {};
  WgmmaQueue wgmmas;
};

struct Thread {
  Fiber fiber;
  Warp* warp;
  unsigned index;
  int lane;
  const WaitReason* wait_reason = nullptr;
  int64_t cluster_phase = -1;  // that it has arrived in and not yet waited for
  int64_t wgmma_commits = 0;
  AsyncCopies copies;
  std::vector<TmaStore> tma_stores;
};

struct Block {
  static constexpr int kBarriers = 16;

  explicit Block(int shared_bytes) : shared(shared_bytes) {}

  Index index;
  int live_threads = 0;
  FencedMemory shared;
  std::vector<Thread> threads;
  std::vector<Warp> warps;
  Barrier barriers[kBarriers];  // The first is that of __syncthreads.
  std::map<const uint64_t*, Threads> at_mbarrier;
};

std::string name_of(const Thread& thread);

// Names the first thread that waits for each thing.
std::string describe_deadlock(const std::deque<Block>& blocks);

}  // namespace mixgemm::emulator
