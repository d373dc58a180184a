// The decode and dp4a families, for few tokens, where the time goes on reading the weights.
//
// Each warp streams its own strips and slice of K from global memory straight into registers, and
// meets the other warps once, at the end. A block can be as narrow as one strip, so even small
// layers fill the GPU.
#pragma once

#include "arch/pdl.cuh"
#include "core/gemm_params.h"
#include "threadblock/block_reduction.cuh"
#include "threadblock/prefetch.cuh"
#include "threadblock/quantize_tokens.cuh"
#include "warp/direct_float.cuh"
#include "warp/direct_int8.cuh"

namespace mixgemm {

template <class Config, class Product>
struct StreamingKernel {
  static_assert(Config::kStages == 1, "more warps hide latency better than more registers");
  using Params = DecodeParams;
  using Input = typename Config::Input;
  static constexpr int kRegisters = Config::kRegisters;
  static constexpr bool kPaced = Input::kQuantized && !Input::kFusedQuantizer;

  __device__ static void run(const Params& params) {
    const Schedule& schedule = params.schedule;
    const Problem& problem = schedule.problem;
    if (!params.delays_pdl_trigger) arch::pdl_trigger();
    const arch::Pacer<kPaced> pacer;

    const WorkTile work =
        Config::Scheduler::work_at(schedule, params.first_token_tile + blockIdx.z,
                                   params.first_channel_tile + blockIdx.y, blockIdx.x);
    const int warp = warp_index(), slice = schedule.warps_n.quotient(warp),
              slices = schedule.slices;
    const int strip = schedule.warps_n.remainder(warp) * kWarpStrips<Config>;
    const Range chunks = work.chunks;
    const int first = chunks.first + slice, end = chunks.first + chunks.count;

    // The weights do not depend on the previous kernel, so they are requested before the PDL wait.
    const WeightStream<Config> stream(schedule, work.first_strip + strip);
    WeightChunk<Config> weights;
    pacer.wait_until(min(slice, params.lookahead) * params.pace);
    if (first < end) stream.load(weights, first);
    if (!kPaced && warp == 0)
      prefetch_weights<Config>(
          schedule, work.first_strip,
          {chunks.first + slices, min(chunks.count - slices, params.lookahead)});
    Product product(problem.weight, work.first_strip + strip);
    product.bind(problem.x, work);
    BlockReduction<kDecodeWriterWidth, Product::kOutputScaling> reduction(schedule, work);
    reduction.expect_peer_partials();
    if (kPaced && strip == 0) {
#pragma unroll 1
      for (int i = slice + slices; i < min(chunks.count, params.lookahead); i += slices) {
        pacer.wait_until(i * params.pace);
        prefetch_weights<Config>(schedule, work.first_strip, {chunks.first + i, 1});
      }
    }

    arch::pdl_wait();
    if (params.delays_pdl_trigger) arch::pdl_trigger();
    const float* row_scales = problem.epilogue.row_scales;
    if constexpr (Input::kFusedQuantizer) {
      const SharedTokens<typename Config::Element> tokens(
          arch::shared_memory() + schedule.reduction.bytes(), problem);
      product.bind(tokens.quantize(chunks), work);
      row_scales = tokens.row_scales();
    }
    typename Product::Inputs inputs;
    if (first < end) product.load(inputs, first);
    reduction.request_terms(row_scales);

#pragma unroll 1
    for (int chunk = first; chunk < end;) {
      product.multiply(weights, inputs);
      chunk += slices;
      if (chunk >= end) break;
      stream.load(weights, chunk);
      product.load(inputs, chunk);
    }

    product.finish();
    reduction.store(product.accumulators, {.token = 0, .strip = strip, .slice = slice});
    reduction.finish([] { arch::sync_block(); });
  }
};

template <class Config>
using DecodeKernel =
    StreamingKernel<Config, Select<Config::Input::kQuantized, DirectInt8Product<Config>,
                                   DirectFloatProduct<Config>>>;

template <class Config>
using Dp4aKernel = StreamingKernel<Config, Dp4aProduct<Config>>;

}  // namespace mixgemm
