// Living beside a graph that is being captured.
#pragma once

#include <memory>

#include "arch/runtime.h"

namespace mixgemm::arch {

// If the stream is being captured, keeps `owned` until the graph and its instances are destroyed.
// Its deleter then runs on a thread of the driver's, and may not call CUDA.
inline bool attach_to_captured_graph(Stream stream, const std::shared_ptr<void>& owned) {
  cudaStreamCaptureStatus status;
  cudaGraph_t graph;
  check(cudaStreamGetCaptureInfo(stream, &status, nullptr, &graph));
  if (status != cudaStreamCaptureStatusActive) return false;
  cudaUserObject_t object;
  check(cudaUserObjectCreate(
      &object, new std::shared_ptr<void>(owned),
      [](void* held) { delete static_cast<std::shared_ptr<void>*>(held); }, 1,
      cudaUserObjectNoDestructorSync));
  check(cudaGraphRetainUserObject(graph, object, 1, cudaGraphUserObjectMove));
  return true;
}

// Frees memory without spoiling a capture, whose thread may be the one that collects garbage.
inline void release_beside_capture(void* pointer) noexcept {
  cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;
  cudaThreadExchangeStreamCaptureMode(&mode);
  release(pointer);
  cudaThreadExchangeStreamCaptureMode(&mode);
}

}  // namespace mixgemm::arch
