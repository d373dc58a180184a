// The quantized product's entry point: a list of compiled kernels, and launching one.
#pragma once

#include <vector>

#include "arch/runtime.h"
#include "core/problem.h"
#include "core/tile.h"

namespace mixgemm {

// One compiled kernel.
struct GemmKernel {
  Tile tile;     // the smallest that it runs
  Scalar input;  // float16, bfloat16, or int8 for the integer path
  int bits;
  ScaleMode mode;  // see kernel_mode
  int max_warps;   // that multiply; along N and K together
  size_t (*workspace_bytes)(const Tile&, const Problem&);
  int (*shared_bytes)(const Tile&, const Problem&);
  void (*launch)(const Tile&, const Problem&, void* workspace, arch::Stream);
};

// Each instance adds its kernels as the library loads.
std::vector<GemmKernel>& gemm_kernels();

// The scale mode of the kernels that serve a problem. It is the weight's own, except on the integer
// path: block scales, or a K that could overflow int32, take a per-channel weight through the group
// loop, and small groups, or int8 codes minus their zero points, need the affine one.
ScaleMode kernel_mode(const Problem& problem);

// A tile bound to its kernel. It serves, from any thread, problems that differ from the first only
// in M, pointers, strides and epilogue. Which tiles fit a GPU is for the caller to know.
class Gemm {
 public:
  // Throws std::invalid_argument if no compiled kernel runs the tile.
  Gemm(const Tile& tile, const Problem& problem);

  // Scratch for a split-K without clusters on the current device: 16-byte aligned, any contents.
  size_t workspace_bytes(const Problem& problem) const {
    return tile_.split_k > 1 ? kernel_.workspace_bytes(tile_, problem) : 0;
  }

  int shared_bytes(const Problem& problem) const { return kernel_.shared_bytes(tile_, problem); }

  // On the current device. Neither synchronizes nor allocates.
  void launch(const Problem& problem, void* workspace, arch::Stream stream) const {
    kernel_.launch(tile_, problem, workspace, stream);
  }

 private:
  Tile tile_;
  GemmKernel kernel_;
};

}  // namespace mixgemm
