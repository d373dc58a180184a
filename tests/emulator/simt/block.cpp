#include "simt/block.h"

#include <algorithm>

#include "core/errors.h"

namespace mixgemm::emulator {
namespace {

// The odd tail keeps the tops of the stacks from sharing a set of the CPU's cache.
constexpr size_t kStackBytes = 128 * 1024 + 9 * 64;
constexpr int kInstructionsPerTurn = 8;  // on average, when warps are interleaved

std::byte* stack_of(size_t thread) {
  static const FencedMemory& stacks = *new FencedMemory(kMaxThreads * kStackBytes);
  return stacks.data() + thread * kStackBytes;
}

std::string to_string(Index index) {
  return "(" + std::to_string(index.x) + ", " + std::to_string(index.y) + ", " +
         std::to_string(index.z) + ")";
}

}  // namespace

Block::Block(int threads, int shared_bytes, std::function<void()> body, std::mt19937& random)
    : body_(std::move(body)),
      random_(random),
      shared_(shared_bytes),
      threads_(threads),
      warps_((threads + warp_width - 1) / warp_width) {
  for (int i = 0; i < threads; ++i) {
    threads_[i].fiber.start(thread_main, stack_of(i), kStackBytes);
    threads_[i].index = i;
    threads_[i].lane = i % warp_width;
  }
}

void Block::run() {
  running_ = this;
  shared_.poison();
  interleaved_ = random_() % 4 == 0;
  for (Thread& thread : threads_) {
    thread.copies.forget();
    warps_[thread.index / warp_width].at_barrier.push_back(&thread);
  }
  warp_ = choose_warp();
  resume(*choose_thread(), host_);
  if (!failure_.empty()) throw CudaError(failure_);
}

void Block::thread_main() {
  while (true) {  // A fiber serves the same thread of every block.
    running_->body_();
    running_->yield();
  }
}

void Block::fail(const std::string& what) {
  failure_ = "emulator: " + what + ", in thread " + std::to_string(thread_->index) + " of block " +
             to_string(block_index);
  thread_->fiber.switch_to(host_);
  __builtin_unreachable();
}

void Block::sync() {
  warp_->at_barrier.push_back(thread_);
  yield();
}

void Block::converge(const WarpInstruction& instruction, void* operands) {
  if (warp_->instruction && warp_->instruction != &instruction)
    fail(std::string("deadlock: some lanes wait at ") + warp_->instruction->name +
         " and others at " + instruction.name);
  warp_->instruction = &instruction;
  warp_->operands[thread_->lane] = operands;
  warp_->at_instruction.push_back(thread_);
  yield();
}

void Block::yield() {
  if (Thread* next = choose_thread())
    resume(*next, thread_->fiber);
  else
    thread_->fiber.switch_to(host_);
}

// Null once every thread has exited.
Block::Thread* Block::choose_thread() {
  if (warp_->ready.empty()) {
    const bool goes_on = warp_->instruction != nullptr;
    if (goes_on) execute_instruction();
    if (!goes_on || (interleaved_ && random_() % kInstructionsPerTurn == 0)) warp_ = choose_warp();
    if (!warp_) return nullptr;
  }
  Thread* next = warp_->ready.back();
  warp_->ready.pop_back();
  return next;
}

// Every lane of the current warp has stopped, and some of them at its instruction.
void Block::execute_instruction() {
  const WarpInstruction& instruction = *warp_->instruction;
  if (!warp_->at_barrier.empty())
    fail(std::string("deadlock: some lanes wait at ") + instruction.name +
         " and others at the block's barrier");
  if (instruction.needs_32_lanes && (warp_width != 32 || warp_->at_instruction.size() != 32))
    fail(std::string(instruction.name) + " needs a whole warp of 32 lanes");
  instruction.execute(warp_->operands);
  warp_->instruction = nullptr;
  std::fill_n(warp_->operands, warp_width, nullptr);
  release(warp_->at_instruction, *warp_);
}

// Any warp that can run. If there is none, all the threads left are at the barrier, which opens.
Block::Warp* Block::choose_warp() {
  const auto can_run = [](const Warp& warp) { return !warp.ready.empty(); };
  if (std::ranges::none_of(warps_, can_run)) {
    for (Warp& warp : warps_) release(warp.at_barrier, warp);
    if (std::ranges::none_of(warps_, can_run)) return nullptr;
  }
  while (true) {
    if (Warp& warp = warps_[random_() % warps_.size()]; can_run(warp)) return &warp;
  }
}

void Block::release(std::vector<Thread*>& waiting, Warp& warp) {
  warp.ready.swap(waiting);
  if (random_() % 2) std::ranges::reverse(warp.ready);
}

void Block::resume(Thread& thread, Fiber& from) {
  thread_ = &thread;
  thread_index.x = thread.index;
  from.switch_to(thread.fiber);
}

}  // namespace mixgemm::emulator
