// A call stack that is switched by hand: swapcontext would add a system call to every switch.
#pragma once

#include <cstddef>

namespace mixgemm::emulator {

class Fiber {
 public:
  // A default-made fiber stands for the host thread's own stack. This one's first turn calls
  // `entry`, which must never return.
  void start(void (*entry)(), std::byte* stack, size_t stack_bytes);

  // Suspends this fiber, which must be the running one, until another switches back to it.
  void switch_to(Fiber& next);

 private:
  [[noreturn]] static void first_turn();
  static void finish_switch();

  void* stack_pointer_ = nullptr;
  void (*entry_)() = nullptr;
  const void* stack_ = nullptr;
  size_t stack_bytes_ = 0;
};

}  // namespace mixgemm::emulator
