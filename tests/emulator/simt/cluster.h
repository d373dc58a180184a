// The blocks that run together, and the scheduler that takes turns among their threads.
#pragma once

#include <random>

#include "simt/block.h"

namespace mixgemm::emulator {

// Bytes on their way to a block's shared memory, from TMA or from st.async.
struct Transfer {
  Block* target;
  uint64_t* mbarrier;
  std::function<void()> land;
  Thread* sender = nullptr;
};

class Cluster {
 public:
  Cluster(const LaunchShape& shape, std::function<void()> body, std::mt19937& random);

  // Runs the body in every thread of the blocks from `first` on. Throws CudaError if one fails,
  // which leaves the cluster unusable.
  void run(Index first);

  // The rest is for the running thread to call.
  static Cluster& running() { return *running_; }

  Thread& thread() const { return *thread_; }
  Block& block() const { return *thread_->warp->block; }
  Block& block(int rank);
  Barrier& barrier() { return barrier_; }
  int live_threads() const { return live_threads_; }
  bool is_hopper() const { return hopper_; }

  [[noreturn]] void fail(const std::string& what);
  void converge(const WarpInstruction& instruction, void* operands);

  // Suspends the thread until `list` is woken.
  void wait(Threads& list, const WaitReason& reason);
  void wake(Threads& list);

  // Suspends the thread until no other warp can run.
  void stall();

  // Arrives at a barrier and waits for it to open.
  void sync(Barrier& barrier, int expected, const WaitReason& reason);

  // Opens the barrier if `expected` threads have arrived.
  void open_if_full(Barrier& barrier, int expected);

  // A transfer lands only when no thread can run, which is the latest that it may.
  void start(Transfer transfer);
  const std::vector<Transfer>& transfers() const { return transfers_; }

 private:
  [[noreturn]] static void thread_main();
  void exit_thread();

  // Suspends the calling thread, which has already joined a list or exited.
  void yield();
  void suspend(const WaitReason& reason);
  Thread* choose_thread();
  void execute_instruction();
  Warp* choose_warp();
  Warp* any_warp_with(Threads Warp::* list);
  void land_any_transfer();
  void make_ready(Threads& lanes, Warp& warp);
  void resume(Thread& thread, Fiber& from);

  inline static Cluster* running_ = nullptr;

  std::function<void()> body_;
  std::mt19937& random_;
  bool hopper_;
  std::deque<Block> blocks_;
  std::vector<Warp*> warps_, candidates_;
  std::vector<Transfer> transfers_;
  Barrier barrier_;
  int live_threads_ = 0;
  Fiber host_;
  Thread* thread_ = nullptr;
  Warp* warp_ = nullptr;
  bool interleaved_ = false;  // whether warps also change places between barriers
  std::string failure_;
};

}  // namespace mixgemm::emulator
