#include "simt/cluster.h"

#include <algorithm>

#include "core/errors.h"

namespace mixgemm::emulator {
namespace {

// The odd tail keeps the tops of the stacks from sharing a set of the CPU's cache.
constexpr size_t kStackBytes = 128 * 1024 + 9 * 64;
constexpr int kInstructionsPerTurn = 8;  // on average, when warps are interleaved

std::byte* stack_of(int rank, size_t thread) {
  static FencedMemory* stacks[kMaxClusterBlocks];
  if (!stacks[rank]) stacks[rank] = new FencedMemory(kMaxThreads * kStackBytes);
  return stacks[rank]->data() + thread * kStackBytes;
}

}  // namespace

Cluster::Cluster(const LaunchShape& shape, std::function<void()> body, std::mt19937& random)
    : body_(std::move(body)), random_(random), hopper_(shape.hopper) {
  for (int rank = 0; rank < shape.cluster; ++rank) {
    Block& block = blocks_.emplace_back(shape.shared_bytes);
    block.warps.resize((shape.threads + warp_width - 1) / warp_width);
    for (Warp& warp : block.warps) warp.block = &block, warps_.push_back(&warp);
    block.threads.resize(shape.threads);
    for (int i = 0; i < shape.threads; ++i) {
      Thread& thread = block.threads[i];
      thread.fiber.start(thread_main, stack_of(rank, i), kStackBytes);
      thread.warp = &block.warps[i / warp_width];
      thread.index = i;
      thread.lane = i % warp_width;
    }
  }
}

void Cluster::run(Index first) {
  running_ = this;
  interleaved_ = random_() % 4 == 0;
  for (Block& block : blocks_) {
    block.index = first;
    ++first.x;
    block.shared.poison();
    block.live_threads = block.threads.size();
    live_threads_ += block.live_threads;
    for (Thread& thread : block.threads) {
      thread.copies.forget();
      thread.cluster_phase = -1;
      thread.wgmma_commits = 0;
      ++thread.warp->live_lanes;
      thread.warp->woken.push_back(&thread);
    }
  }
  warp_ = choose_warp();
  resume(*choose_thread(), host_);
  if (!failure_.empty()) throw CudaError(failure_);
}

void Cluster::thread_main() {
  while (true) {  // A fiber serves the same thread of every cluster.
    running_->body_();
    running_->exit_thread();
  }
}

void Cluster::exit_thread() {
  Block& own = block();
  if (!thread_->tma_stores.empty()) fail("exit before a TMA store has read its shared memory");
  if (!warp_->wgmmas.empty()) fail("exit with a wgmma pending");
  --warp_->live_lanes, --own.live_threads, --live_threads_;
  if (own.live_threads == 0 && std::ranges::count(transfers_, &own, &Transfer::target))
    fail("a block exits while bytes are on their way to its shared memory");

  // The barriers of the block and the cluster do not wait for threads that have exited.
  if (thread_->cluster_phase == barrier_.phase) --barrier_.arrived;
  open_if_full(own.barriers[0], own.live_threads);
  open_if_full(barrier_, live_threads_);
  yield();
}

Block& Cluster::block(int rank) {
  if (rank < 0 || rank >= std::ssize(blocks_))
    fail("no block has rank " + std::to_string(rank) + " in a cluster of " +
         std::to_string(blocks_.size()));
  return blocks_[rank];
}

void Cluster::fail(const std::string& what) {
  failure_ = "emulator: " + what + (thread_ ? ", in " + name_of(*thread_) : "");
  Fiber abandoned;
  abandoned.switch_to(host_);
  __builtin_unreachable();
}

void Cluster::converge(const WarpInstruction& instruction, void* operands) {
  if (warp_->instruction && warp_->instruction != &instruction)
    fail(std::string("deadlock: some lanes wait at ") + warp_->instruction->name +
         " and others at " + instruction.name);
  warp_->instruction = &instruction;
  warp_->operands[thread_->lane] = operands;
  warp_->at_instruction.push_back(thread_);
  yield();
}

void Cluster::wait(Threads& list, const WaitReason& reason) {
  list.push_back(thread_);
  suspend(reason);
}

void Cluster::suspend(const WaitReason& reason) {
  thread_->wait_reason = &reason;
  yield();
  thread_->wait_reason = nullptr;
}

void Cluster::wake(Threads& list) {
  for (Thread* thread : list) thread->warp->woken.push_back(thread);
  list.clear();
}

void Cluster::stall() {
  warp_->stalled.push_back(thread_);
  yield();
}

// The last thread to arrive also waits, so that it is not always the first to go on.
void Cluster::sync(Barrier& barrier, int expected, const WaitReason& reason) {
  barrier.waiting.push_back(thread_);
  ++barrier.arrived;
  open_if_full(barrier, expected);
  suspend(reason);
}

void Cluster::open_if_full(Barrier& barrier, int expected) {
  if (barrier.arrived == 0 || barrier.arrived < expected) return;
  barrier.arrived = 0;
  ++barrier.phase;
  wake(barrier.waiting);
}

void Cluster::start(Transfer transfer) {
  transfer.sender = thread_;
  transfers_.push_back(std::move(transfer));
}

void Cluster::yield() {
  Fiber& own = thread_->fiber;
  if (Thread* next = choose_thread())
    resume(*next, own);
  else
    own.switch_to(host_);
}

// Null once every thread has exited.
Thread* Cluster::choose_thread() {
  if (warp_->ready.empty()) {
    if (warp_->instruction && std::ssize(warp_->at_instruction) == warp_->live_lanes) {
      execute_instruction();
      const bool gives_way = interleaved_ && random_() % kInstructionsPerTurn == 0;
      gives_way ? wake(warp_->at_instruction) : make_ready(warp_->at_instruction, *warp_);
    }
    if (warp_->ready.empty()) warp_ = choose_warp();
    if (!warp_) return nullptr;
  }
  Thread* next = warp_->ready.back();
  warp_->ready.pop_back();
  return next;
}

void Cluster::execute_instruction() {
  const WarpInstruction& instruction = *warp_->instruction;
  if (instruction.needs_32_lanes && (warp_width != 32 || warp_->live_lanes != 32))
    fail(std::string(instruction.name) + " needs a whole warp of 32 lanes");
  instruction.execute(warp_->operands);
  warp_->instruction = nullptr;
  std::fill_n(warp_->operands, warp_width, nullptr);
}

Warp* Cluster::choose_warp() {
  if (live_threads_ == 0) return nullptr;
  while (true) {
    for (Threads Warp::* list : {&Warp::woken, &Warp::stalled}) {
      if (Warp* warp = any_warp_with(list)) {
        make_ready(warp->*list, *warp);
        block_index = warp->block->index;
        return warp;
      }
    }
    if (transfers_.empty()) {
      thread_ = nullptr;  // No one thread is at fault.
      fail(describe_deadlock(blocks_));
    }
    land_any_transfer();
  }
}

Warp* Cluster::any_warp_with(Threads Warp::* list) {
  candidates_.clear();
  for (Warp* warp : warps_) {
    if (!(warp->*list).empty()) candidates_.push_back(warp);
  }
  return candidates_.empty() ? nullptr : candidates_[random_() % candidates_.size()];
}

void Cluster::land_any_transfer() {
  std::swap(transfers_[random_() % transfers_.size()], transfers_.back());
  const Transfer transfer = std::move(transfers_.back());
  transfers_.pop_back();
  thread_ = transfer.sender;  // An error then names the thread that started it.
  transfer.land();
}

void Cluster::make_ready(Threads& lanes, Warp& warp) {
  warp.ready.swap(lanes);
  if (random_() % 2) std::ranges::reverse(warp.ready);
}

void Cluster::resume(Thread& thread, Fiber& from) {
  thread_ = &thread;
  thread_index.x = thread.index;
  from.switch_to(thread.fiber);
}

}  // namespace mixgemm::emulator
