// The runtime of one small emulated Hopper GPU, which finishes all work before it returns.
#pragma once

#include <string>

#include "core/errors.h"
#include "core/types.h"

namespace mixgemm::arch {

using Stream = struct IgnoredStream*;

struct DeviceProperties {
  std::string name;
  int arch;
  int sms;
  int shared_bytes_per_block;
  int shared_bytes_per_sm;
  int threads_per_sm;
  int64_t l2_bytes;
  int64_t memory_bytes;
  double clock_hz;
  double memory_bytes_per_second;
};

constexpr int runtime_version() { return 13000; }
inline int driver_version() { return runtime_version(); }

inline int device_count() { return 1; }
inline int current_device() { return 0; }
inline int multiprocessors() { return 12; }
void set_device(int device);
DeviceProperties device_properties(int device);

void* allocate(size_t bytes);
void release(void* pointer) noexcept;
void copy(void* to, const void* from, size_t bytes, Stream stream);
void fill(void* to, int byte, size_t bytes, Stream stream);
inline void synchronize(Stream) {}

}  // namespace mixgemm::arch
