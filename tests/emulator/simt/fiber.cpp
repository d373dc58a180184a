#include "simt/fiber.h"

#include <sanitizer/asan_interface.h>

#include <algorithm>

// Saves the registers that the x86-64 calling convention preserves, and swaps stacks.
extern "C" void mixgemm_swap_stacks(void** save, void* restore);
asm(R"(
  .pushsection .text
  .type mixgemm_swap_stacks, @function
mixgemm_swap_stacks:
  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
  ret
  .popsection
)");

namespace mixgemm::emulator {
namespace {

constexpr int kSavedRegisters = 6;

Fiber* leaving = nullptr;
Fiber* entering = nullptr;

}  // namespace

void Fiber::start(void (*entry)(), std::byte* stack, size_t stack_bytes) {
  ASAN_UNPOISON_MEMORY_REGION(stack, stack_bytes);  // The last user's frames never returned.
  entry_ = entry;
  stack_ = stack;
  stack_bytes_ = stack_bytes;

  // What mixgemm_swap_stacks pops, then a null return address that ends backtraces.
  void** frame = reinterpret_cast<void**>(stack + stack_bytes) - (kSavedRegisters + 2);
  std::fill_n(frame, kSavedRegisters + 2, nullptr);
  frame[kSavedRegisters] = reinterpret_cast<void*>(&first_turn);
  stack_pointer_ = frame;
}

void Fiber::switch_to(Fiber& next) {
  if (&next == this) return;
  leaving = this;
  entering = &next;
#ifdef __SANITIZE_ADDRESS__
  __sanitizer_start_switch_fiber(nullptr, next.stack_, next.stack_bytes_);
#endif
  mixgemm_swap_stacks(&stack_pointer_, next.stack_pointer_);
  finish_switch();
}

void Fiber::first_turn() {
  finish_switch();
  entering->entry_();
  __builtin_unreachable();
}

void Fiber::finish_switch() {
#ifdef __SANITIZE_ADDRESS__
  __sanitizer_finish_switch_fiber(nullptr, &leaving->stack_, &leaving->stack_bytes_);
#endif
}

}  // namespace mixgemm::emulator

#ifdef __SANITIZE_ADDRESS__
// That check keeps frames on the heap, in a pool for each fiber, which is too slow for thousands.
extern "C" [[gnu::visibility("default")]] const char* __asan_default_options() {
  return "detect_stack_use_after_return=0";
}
#endif
