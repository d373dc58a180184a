// The CUDA runtime, as far as the library uses it. Failures throw.
#pragma once

#include <cuda_runtime_api.h>

#include <string>

#include "core/errors.h"
#include "core/types.h"

namespace mixgemm::arch {

using Stream = cudaStream_t;

inline void check(cudaError_t status) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // or the next call would report it again
  if (status == cudaErrorMemoryAllocation) throw OutOfMemory("the GPU is out of memory");
  throw CudaError(std::string("CUDA error: ") + cudaGetErrorString(status));
}

struct DeviceProperties {
  std::string name;
  int arch;  // compute capability, as in 90
  int sms;
  int shared_bytes_per_block;
  int shared_bytes_per_sm;
  int threads_per_sm;
  int64_t l2_bytes;
  int64_t memory_bytes;
  double clock_hz;
  double memory_bytes_per_second;
};

// 0 without a driver.
inline int driver_version() {
  int version = 0;
  cudaDriverGetVersion(&version);
  return version;
}

constexpr int runtime_version() { return CUDART_VERSION; }

inline int device_count() {
  int count = 0;
  check(cudaGetDeviceCount(&count));
  return count;
}

inline int current_device() {
  int device;
  check(cudaGetDevice(&device));
  return device;
}

inline void set_device(int device) { check(cudaSetDevice(device)); }

// Of the current device.
inline int multiprocessors() {
  int count;
  check(cudaDeviceGetAttribute(&count, cudaDevAttrMultiProcessorCount, current_device()));
  return count;
}

inline DeviceProperties device_properties(int device) {
  cudaDeviceProp p;
  int clock_khz, memory_khz;
  check(cudaGetDeviceProperties(&p, device));
  check(cudaDeviceGetAttribute(&clock_khz, cudaDevAttrClockRate, device));
  check(cudaDeviceGetAttribute(&memory_khz, cudaDevAttrMemoryClockRate, device));
  return {.name = p.name,
          .arch = 10 * p.major + p.minor,
          .sms = p.multiProcessorCount,
          .shared_bytes_per_block = static_cast<int>(p.sharedMemPerBlockOptin),
          .shared_bytes_per_sm = static_cast<int>(p.sharedMemPerMultiprocessor),
          .threads_per_sm = p.maxThreadsPerMultiProcessor,
          .l2_bytes = p.l2CacheSize,
          .memory_bytes = static_cast<int64_t>(p.totalGlobalMem),
          .clock_hz = 1e3 * clock_khz,
          .memory_bytes_per_second = 2e3 * memory_khz * p.memoryBusWidth / 8};
}

inline void* allocate(size_t bytes) {
  void* pointer;
  check(cudaMalloc(&pointer, bytes));
  return pointer;
}

inline void release(void* pointer) noexcept {
  if (cudaFree(pointer) != cudaSuccess) cudaGetLastError();
}

// In any direction, ordered on the stream.
inline void copy(void* to, const void* from, size_t bytes, Stream stream) {
  check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream));
}

inline void fill(void* to, int byte, size_t bytes, Stream stream) {
  check(cudaMemsetAsync(to, byte, bytes, stream));
}

inline void synchronize(Stream stream) { check(cudaStreamSynchronize(stream)); }

}  // namespace mixgemm::arch
