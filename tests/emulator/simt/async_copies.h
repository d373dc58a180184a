// One thread's cp.async copies, which land at the last moment that the instruction allows.
#pragma once

#include <cstring>
#include <vector>

#include "simt/memory.h"

namespace mixgemm::emulator {

class AsyncCopies {
 public:
  static constexpr size_t kBytes = 16;

  // A null `from` gives zeros. The old contents go at once, since they may on a GPU.
  void start(void* to, const void* from) {
    std::memset(to, kPoison, kBytes);
    in_flight_.push_back({to, from, commits_});
  }

  void commit() { ++commits_; }

  void wait(int pending_groups) {
    auto copy = in_flight_.begin();
    for (; copy != in_flight_.end() && copy->group < commits_ - pending_groups; ++copy) {
      if (copy->from)
        std::memcpy(copy->to, copy->from, kBytes);
      else
        std::memset(copy->to, 0, kBytes);
    }
    in_flight_.erase(in_flight_.begin(), copy);
  }

  void forget() { in_flight_.clear(); }

 private:
  struct Copy {
    void* to;
    const void* from;
    int64_t group;
  };

  std::vector<Copy> in_flight_;
  int64_t commits_ = 0;
};

}  // namespace mixgemm::emulator
