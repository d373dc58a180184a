// A warpgroup's way out for plain output: scale and bias in registers, transpose into shared
// memory, and leave the rest to a bulk copy that overlaps the next tile.
#pragma once

#include "arch/tensor_copy.cuh"
#include "threadblock/epilogue.cuh"
#include "warp/warpgroup_mma.cuh"

namespace mixgemm {

// The box is [lower, upper][token][pair], its rows swizzled at their own width.
template <class Config>
class TensorStore {
  static constexpr int kStrips = kGroupWarpStrips<Config>;
  static constexpr int kTokens = Config::kWarpTokens;

 public:
  static constexpr int kPairs = Config::kWarpChannels / 2;
  static constexpr int kRowBytes = 2 * kPairs;
  static constexpr int kBytes = 2 * kTokens * kRowBytes;

  // `strip` is the warp's first.
  __device__ static void store(const Schedule& schedule, const arch::TensorMap& map, uint8_t* boxes,
                               const WarpgroupSums<Config>& sums, int first_token, int strip) {
    const int group = threadIdx.x / 128;
    const bool leader = threadIdx.x % 128 == 0;
    uint8_t* box = boxes + group * kBytes;
    PairTerms terms[kStrips];
#pragma unroll
    for (int s = 0; s < kStrips; ++s) {
      terms[s].load_scales(schedule, (strip + s) * kStripPairs + quad_index());
      terms[s].load_bias(schedule, (strip + s) * kStripPairs + quad_index());
    }
    if (leader) arch::wait_for_box_reads();
    arch::sync_threads(kFirstBarrier + group, 128);
    if constexpr (!Config::kInteger)
      fill<typename Config::Input>(schedule, box, sums, terms, first_token);
    else if (schedule.problem.epilogue.out_type == Scalar::kFloat16)
      fill<Half>(schedule, box, sums, terms, first_token);
    else
      fill<Bfloat16>(schedule, box, sums, terms, first_token);
    arch::publish_to_copies();
    arch::sync_threads(kFirstBarrier + group, 128);
    if (leader) arch::store_box(map, strip * kStripPairs, first_token, 0, box);
  }

  // Shared memory must outlive the copy.
  __device__ static void finish() {
    if (threadIdx.x % 128 == 0) arch::wait_for_box_reads();
  }

 private:
  static constexpr int kFirstBarrier = 2;

  __device__ static float row_scale(const Problem& problem, int token) {
    const float* scales = problem.epilogue.row_scales;
    return Config::kInteger && scales ? scales[lesser(token, problem.m - 1)] : 1;
  }

  template <class T>
  __device__ static void fill(const Schedule& schedule, uint8_t* box,
                              const WarpgroupSums<Config>& sums, const PairTerms (&terms)[kStrips],
                              int first_token) {
    // Matrix i of a stmatrix is half i % 2 of token tile i / 2.
    const int lane = lane_index(), row = lane / 16 * 8 + lane % 8;
    const int swizzle = kRowBytes == 128 ? row % 8 : row % 8 / 2;
    uint8_t* rows = box + (lane / 8 % 2 * kTokens + row) * kRowBytes;
    const Scalar bias_type = schedule.problem.epilogue.bias_type;
#pragma unroll
    for (int tile = 0; tile < Config::kTokenTiles; tile += 2)
#pragma unroll
      for (int s = 0; s < kStrips; ++s) {
        Word4 matrices;
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          const int half = i % 2, token = first_token + 8 * (tile + i / 2) + 2 * lane_in_quad();
          const Float4& cell = sums[s][tile + i / 2];
          matrices[i] = arch::pack_pair<T>(
              terms[s].apply(cell[2 * half], half, row_scale(schedule.problem, token), bias_type),
              terms[s].apply(cell[2 * half + 1], half, row_scale(schedule.problem, token + 1), bias_type));
        }
        const int unit = threadIdx.x / 32 % 4 * kStrips + s;
        arch::store_matrices_transposed(rows + 8 * tile * kRowBytes + 16 * (unit ^ swizzle), matrices);
      }
  }
};

}  // namespace mixgemm
