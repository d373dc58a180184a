// The emulator runs every launch at once, and captures nothing.
#pragma once

#include <memory>

#include "arch/runtime.h"

namespace mixgemm::arch {

inline bool attach_to_captured_graph(Stream, const std::shared_ptr<void>&) { return false; }

inline void release_beside_capture(void* pointer) noexcept { release(pointer); }

}  // namespace mixgemm::arch
