// An mbarrier, whose state lives in its eight bytes of shared memory as on the GPU.
#pragma once

#include "simt/block.h"

namespace mixgemm::emulator {

class Mbarrier {
 public:
  // `address` is in the shared memory of `block`.
  Mbarrier(Block& block, uint64_t* address);

  void init(int arrivals);
  void arrive(int expected_bytes);
  void wait_for_phase(int parity);

  // Poisons the bytes at `to` now. Later `write` fills them, and they count towards the phase.
  void start_transfer(void* to, int bytes, std::function<void()> write);

 private:
  struct State {
    uint64_t tag : 9, parity : 1, arrivals : 16, missing_arrivals : 16;
    int64_t missing_bytes : 22;
  };

  State& state() const;
  void end_phase_if_complete();
  std::string name() const;

  Block* block_;
  uint64_t* address_;
};

}  // namespace mixgemm::emulator
