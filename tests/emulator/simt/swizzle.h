// How TMA and wgmma permute the 16-byte units of shared memory.
#pragma once

#include <cstdint>

namespace mixgemm::emulator {

inline constexpr int kSwizzleUnit = 16;

// `span` is 0, or the 64 or 128 bytes within which units change places. The pattern comes from the
// address itself, so it starts again at each multiple of 8 * span bytes.
constexpr uint32_t swizzled(uint32_t address, int span) {
  return span ? address ^ (address / 128 * kSwizzleUnit & (span - 1)) : address;
}

}  // namespace mixgemm::emulator
