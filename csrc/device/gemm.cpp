#include "device/gemm.h"

#include <stdexcept>

namespace mixgemm {
namespace {

// 127 * 128 * K must fit int32.
constexpr int kMaxExactDepth = 1 << 17;
constexpr int kMaxSplit = 8;  // the largest portable cluster

bool runs(const GemmKernel& kernel, const Tile& tile) {
  const Tile& least = kernel.tile;
  const Shape &block = tile.threadblock, &warp = tile.warp;
  if (tile.family != least.family || warp != least.warp) return false;
  if (tile.split_k < 1 || tile.split_k > kMaxSplit) return false;
  if (tile.family == Family::kMma) return block == least.threadblock && tile.stages == least.stages;
  if (block.m != warp.m || block.n % warp.n || block.k % warp.k) return false;
  // Warps that divide K take whole chunks, so that each stage starts one.
  if (block.k != warp.k && warp.k != kChunkDepth) return false;
  const bool groups_of_four = tile.family == Family::kWgmma;
  const int warps = block.n / warp.n * (block.k / warp.k) * (groups_of_four ? 4 : 1);
  return warps >= 1 && warps <= kernel.max_warps &&
         (groups_of_four ? tile.stages >= 2 : tile.stages == least.stages);
}

const GemmKernel& find_kernel(const Tile& tile, const Problem& problem) {
  const bool integer = problem.x.quantization != Quantization::kNone;
  const Scalar input = integer ? Scalar::kInt8 : problem.x.type;
  if (input != problem.x.type && tile.family != Family::kDecode && tile.family != Family::kDp4a)
    throw std::invalid_argument("tile: only decode and dp4a tiles quantize their input");
  const ScaleMode mode = kernel_mode(problem);
  for (const GemmKernel& kernel : gemm_kernels())
    if (kernel.input == input && kernel.bits == problem.weight.bits && kernel.mode == mode &&
        runs(kernel, tile))
      return kernel;
  throw std::invalid_argument("tile: this build has no kernel for it with these types and scales");
}

}  // namespace

std::vector<GemmKernel>& gemm_kernels() {
  static std::vector<GemmKernel> kernels;
  return kernels;
}

ScaleMode kernel_mode(const Problem& problem) {
  const PackedWeight& weight = problem.weight;
  const ScaleMode mode = weight.mode();
  if (problem.x.quantization == Quantization::kNone) return mode;
  if (mode == ScaleMode::kChannel &&
      (problem.x.quantization == Quantization::kBlock || weight.k > kMaxExactDepth))
    return ScaleMode::kGroup;
  if (mode == ScaleMode::kSmallGroup) return ScaleMode::kAffine;
  return mode == ScaleMode::kGroupZero && weight.bits == 8 ? ScaleMode::kAffine : mode;
}

Gemm::Gemm(const Tile& tile, const Problem& problem)
    : tile_(tile), kernel_(find_kernel(tile, problem)) {}

}  // namespace mixgemm
