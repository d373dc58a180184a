// The emulated GPU's memory: host pages, poisoned when fresh and fenced on both sides.
#pragma once

#include <cstddef>
#include <cstdint>
#include <mutex>
#include <string>

namespace mixgemm::emulator {

// Bytes of this value make a NaN in every floating-point type.
inline constexpr int kPoison = 0xff;

// Memory that ends, to within 16 bytes, at a page whose first touch faults. That catches
// overruns through plain pointers, which no wrapper sees.
class FencedMemory {
 public:
  explicit FencedMemory(size_t bytes);
  FencedMemory(const FencedMemory&) = delete;
  FencedMemory& operator=(const FencedMemory&) = delete;
  ~FencedMemory();

  std::byte* data() const { return data_; }
  size_t size() const { return size_; }
  void poison();
  bool holds(const void* address, size_t bytes) const;
  bool holds_or_fences(const void* address) const;
  std::string describe(const void* address) const;  // as in "byte 70 of 64 bytes"

 private:
  size_t size_;
  size_t mapped_bytes_;
  std::byte* mapping_;
  std::byte* data_;
};

// The device does one thing at a time, whichever host thread asks.
inline std::mutex device_mutex;

inline constexpr size_t kGlobalMemoryBytes = size_t{4} << 30;

void* allocate_global(size_t bytes);
void free_global(void* address);

// For kernels, which run with the mutex held: whether these bytes lie in one live allocation.
bool is_global(const void* address, size_t bytes);
std::string describe_global(const void* address);

}  // namespace mixgemm::emulator
