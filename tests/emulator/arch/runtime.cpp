#include "arch/runtime.h"

#include <cstring>

#include "simt/memory.h"
#include "simt/simt.h"

namespace mixgemm::arch {
namespace {

// Host memory passes, but a range that starts in an allocation must end in it.
void check_range(const void* start, size_t bytes) {
  if (emulator::is_global(start, 1) && !emulator::is_global(start, bytes))
    throw CudaError("emulator: out of bounds: " + std::to_string(bytes) + " bytes from " +
                    emulator::describe_global(start));
}

}  // namespace

void set_device(int device) {
  if (device != 0) throw CudaError("CUDA error: invalid device ordinal");
}

// A small slice of an H100.
DeviceProperties device_properties(int device) {
  set_device(device);
  return {.name = "Emulator",
          .arch = 90,
          .sms = multiprocessors(),
          .shared_bytes_per_block = emulator::kMaxSharedBytes,
          .shared_bytes_per_sm = emulator::kMaxSharedBytes + 1024,
          .threads_per_sm = 2048,
          .l2_bytes = 4 << 20,
          .memory_bytes = emulator::kGlobalMemoryBytes,
          .clock_hz = 1.4e9,
          .memory_bytes_per_second = 2e11};
}

void* allocate(size_t bytes) { return emulator::allocate_global(bytes); }

void release(void* pointer) noexcept { emulator::free_global(pointer); }

void copy(void* to, const void* from, size_t bytes, Stream) {
  const std::lock_guard lock(emulator::device_mutex);
  check_range(to, bytes);
  check_range(from, bytes);
  if (bytes) std::memcpy(to, from, bytes);
}

void fill(void* to, int byte, size_t bytes, Stream) {
  const std::lock_guard lock(emulator::device_mutex);
  check_range(to, bytes);
  if (bytes) std::memset(to, byte, bytes);
}

}  // namespace mixgemm::arch
