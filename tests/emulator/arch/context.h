// The emulator has one GPU, and no contexts.
#pragma once

namespace mixgemm::arch {

using Context = struct IgnoredContext*;

inline Context current_context() { return nullptr; }
inline void restore_context(Context) {}

}  // namespace mixgemm::arch
