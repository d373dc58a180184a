// The threads of one block, and the scheduler that takes turns among them.
#pragma once

#include <functional>
#include <random>
#include <string>
#include <vector>

#include "simt/async_copies.h"
#include "simt/fiber.h"
#include "simt/memory.h"
#include "simt/simt.h"

namespace mixgemm::emulator {

inline constexpr int kMaxThreads = 1024;

class Block {
 public:
  Block(int threads, int shared_bytes, std::function<void()> body, std::mt19937& random);

  // Runs the body in every thread. Throws CudaError if one fails, which leaves the block unusable.
  void run();

  // The block whose thread is calling.
  static Block& running() { return *running_; }

  [[noreturn]] void fail(const std::string& what);
  void sync();
  void converge(const WarpInstruction& instruction, void* operands);

  int lane() const { return thread_->lane; }
  AsyncCopies& copies() { return thread_->copies; }
  const FencedMemory& shared() const { return shared_; }

 private:
  struct Thread {
    Fiber fiber;
    unsigned index;
    int lane;
    AsyncCopies copies;
  };

  struct Warp {
    std::vector<Thread*> ready, at_instruction, at_barrier;
    const WarpInstruction* instruction = nullptr;
    void* operands[kWidestWarp] = {};
  };

  [[noreturn]] static void thread_main();

  // Suspends the calling thread, which has already joined a queue or exited.
  void yield();
  Thread* choose_thread();
  void execute_instruction();
  Warp* choose_warp();
  void release(std::vector<Thread*>& waiting, Warp& warp);
  void resume(Thread& thread, Fiber& from);

  inline static Block* running_ = nullptr;

  std::function<void()> body_;
  std::mt19937& random_;
  FencedMemory shared_;
  std::vector<Thread> threads_;
  std::vector<Warp> warps_;
  Fiber host_;
  Thread* thread_ = nullptr;
  Warp* warp_ = nullptr;
  bool interleaved_ = false;  // whether warps also change places between barriers
  std::string failure_;
};

}  // namespace mixgemm::emulator
