// A warpgroup's epilogue for plain output and the usual gates. It finishes the values in registers
// and transposes them into shared memory, from where TMA stores them while the next tile is
// multiplied.
#pragma once

#include "arch/tma.cuh"
#include "threadblock/epilogue.cuh"
#include "threadblock/wgmma_params.h"
#include "warp/warpgroup_mma.cuh"

namespace mixgemm {

// The box is [lower, upper][token][pair], its rows swizzled at their own width. Gated output
// is its lower half alone.
template <class Config>
class TmaEpilogue {
  static constexpr int kStrips = kWgmmaWarpStrips<Config>;
  static constexpr int kTokens = Config::kWarpTokens;
  static constexpr int kRowBytes = Config::kWarpChannels;  // half of the channels, two bytes each
  static constexpr int kBytes = output_box_bytes(Config::kSpec.warp);
  static constexpr bool kGrouped = Config::Scheduler::kGrouped;
  using Terms = ChannelTerms<kStrips, staged_output_scaling<Config>()>;

 public:
  // `strip` is the warp's first.
  __device__ static void store(const Schedule& schedule, const arch::TensorMap& map, uint8_t* boxes,
                               const WarpgroupAccumulators<Config>& accumulators,
                               const WorkTile& work, int strip) {
    const int group = threadIdx.x / 128;
    const bool leader = threadIdx.x % 128 == 0;
    uint8_t* box = boxes + group * kBytes;
    Terms terms(schedule, strip * kStripPairs + quad_index(), kStripPairs, work.expert);
    terms.request_bias();
    const RowScales rows(schedule.problem, work.first_token);
    if (leader) arch::wait_for_tma_store_reads();
    arch::sync_threads(kFirstBarrier + group, 128);
    terms.resolve();
    const Epilogue& epilogue = schedule.problem.epilogue;
    if constexpr (!Config::Input::kQuantized)
      fill_as<typename Config::Element>(epilogue, box, accumulators, terms, rows, work);
    else if (epilogue.out_type == Scalar::kFloat16)
      fill_as<Half>(epilogue, box, accumulators, terms, rows, work);
    else
      fill_as<Bfloat16>(epilogue, box, accumulators, terms, rows, work);
    arch::fence_async_proxy();
    arch::sync_threads(kFirstBarrier + group, 128);
    if (!leader) return;
    if constexpr (kGrouped)  // The tile's rows are the last of the window that ends where it does.
      arch::tma_store(map, strip * kStripPairs, kTokens - work.tokens() + work.skipped_tokens, 0,
                      work.end_token, box);
    else
      arch::tma_store(map, strip * kStripPairs, work.first_token, 0, box);
  }

  // Shared memory must outlive the TMA store.
  __device__ static void finish() {
    if (threadIdx.x % 128 == 0) arch::wait_for_tma_store_reads();
  }

 private:
  static constexpr int kFirstBarrier = 2;

  static constexpr int kScaleWords = Config::Input::kQuantized ? ceil_div(kTokens, 32) : 1;

  // The tile's row scales, spread over a warp's lanes so that all the loads are in flight at once.
  struct RowScales {
    float words[kScaleWords];

    __device__ RowScales(const Problem& problem, int first_token) {
      const float* scales = Config::Input::kQuantized ? problem.epilogue.row_scales : nullptr;
#pragma unroll
      for (int i = 0; i < kScaleWords; ++i)
        words[i] = scales ? scales[min(first_token + 32 * i + lane_index(), problem.m - 1)] : 1;
    }

    __device__ float at(int tile, int odd) const {
      if constexpr (!Config::Input::kQuantized) return 1;
      return arch::shuffle(words[tile / 4 % kScaleWords], tile % 4 * 8 + 2 * lane_in_quad() + odd);
    }
  };

  template <class T, class... Arguments>
  __device__ static void fill_as(const Epilogue& epilogue, const Arguments&... arguments) {
    using enum ActivationFunction;
    if (kGrouped && epilogue.activation == kClampedSwiglu)
      fill<T, kClampedSwiglu>(arguments...);
    else if (epilogue.gated)
      fill<T, kSilu>(arguments...);
    else
      fill<T, kNone>(arguments...);
  }

  template <class T, ActivationFunction Gate>
  __device__ static void fill(uint8_t* box, const WarpgroupAccumulators<Config>& accumulators,
                              const Terms& terms, const RowScales& rows, const WorkTile& work) {
    constexpr bool kGated = Gate != ActivationFunction::kNone;
    // Matrix i of a stmatrix is half i % 2 of token tile i / 2.
    const int lane = lane_index(), row = lane / 16 * 8 + lane % 8 - work.skipped_tokens;
    const int swizzle = kRowBytes == 128 ? row & 7 : (row & 7) / 2;
    uint8_t* start = box + (lane / 8 % 2 * kTokens + row) * kRowBytes;
#pragma unroll
    for (int tile = 0; tile < Config::kTokenTiles; tile += 2) {
      if (kGrouped && tile > 0 && 8 * tile >= work.tokens()) break;
      // Skipped tokens go to the end of the box, which is not stored.
      uint8_t* to = start + (tile == 0 && row < 0 ? kTokens : 8 * tile) * kRowBytes;
      const float scales[2][2] = {{rows.at(tile, 0), rows.at(tile, 1)},
                                  {rows.at(tile + 1, 0), rows.at(tile + 1, 1)}};
#pragma unroll
      for (int s = 0; s < kStrips; ++s) {
        Word4 matrices;
#pragma unroll
        for (int t = 0; t < 2; ++t) {
          Float4 values;
#pragma unroll
          for (int i = 0; i < 4; ++i)
            values[i] = terms.apply(accumulators[s][tile + t][i], s, i / 2, scales[t][i % 2]);
#pragma unroll
          for (int i = 0; i < 2; ++i)
            if constexpr (Gate == ActivationFunction::kClampedSwiglu)
              values[i] = clamped_swiglu(values[i], values[2 + i]);
            else if constexpr (kGated)
              values[i] = arch::multiply(activate(values[i], Gate), values[2 + i]);
          matrices[2 * t] = arch::pack_pair<T>(values[0], values[1]);
          matrices[2 * t + 1] = kGated ? 0 : arch::pack_pair<T>(values[2], values[3]);
        }
        const int unit = threadIdx.x / 32 % 4 * kStrips + s;
        arch::store_matrices_transposed(to + 16 * (unit ^ swizzle), matrices);
      }
    }
  }
};

}  // namespace mixgemm
