// One warp's pending wgmmas, which take effect at the wait that covers them.
//
// Until then their accumulators hold poison, and it is an error to change any of their operands.
#pragma once

#include <cstdint>
#include <vector>

#include "simt/simt.h"
#include "simt/wgmma_product.h"

namespace mixgemm::emulator {

// What one lane gives to a wgmma.
struct WgmmaOperands {
  WgmmaInput input;
  int width;
  uint32_t* accumulators;
  const Word4* a;
  uint64_t b;
  bool add;
};

class WgmmaQueue {
 public:
  // `lanes` point to the WgmmaOperands of each lane.
  void issue(void* const* lanes, int64_t group);

  // Completes the groups before `group`.
  void retire_before(int64_t group);

  bool empty() const { return pending_.empty(); }

 private:
  // The true values of the accumulators that pending wgmmas have, and where each lane keeps them.
  struct Accumulators {
    uint32_t* registers[32];
    int width;
    int users;
    std::vector<WgmmaColumn> columns;
  };

  // The operands as they were when it was issued.
  struct Pending {
    int64_t group;
    const uint32_t* accumulators;  // of lane 0
    const Word4* a_registers[32];
    Word4 a[32];
    uint64_t descriptor;
    std::vector<WgmmaDepth> b;
  };

  Accumulators& take_accumulators(void* const* lanes);
  void release_accumulators(const uint32_t* first_lane);

  std::vector<Pending> pending_;
  std::vector<Accumulators> accumulators_;
};

}  // namespace mixgemm::emulator
