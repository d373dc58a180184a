#include "simt/block.h"

#include <set>

namespace mixgemm::emulator {

std::string name_of(const Thread& thread) {
  const Index block = thread.warp->block->index;
  return "thread " + std::to_string(thread.index) + " of block (" + std::to_string(block.x) + ", " +
         std::to_string(block.y) + ", " + std::to_string(block.z) + ")";
}

std::string describe_deadlock(const std::deque<Block>& blocks) {
  std::string report = "deadlock";
  std::set<std::string> seen;
  const auto note = [&](const Thread& thread, const std::string& reason) {
    if (seen.insert(reason).second)
      report += (seen.size() == 1 ? ": " : "; ") + name_of(thread) + " waits at " + reason;
  };
  for (const Block& block : blocks) {
    for (const Thread& thread : block.threads) {
      if (thread.wait_reason) note(thread, (*thread.wait_reason)());
    }
    for (const Warp& warp : block.warps) {
      if (warp.instruction) note(*warp.at_instruction[0], warp.instruction->name);
    }
  }
  return report;
}

}  // namespace mixgemm::emulator
