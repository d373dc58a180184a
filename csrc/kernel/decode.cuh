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
#include "threadblock/quantize_fragments.cuh"
#include "threadblock/quantize_tokens.cuh"
#include "warp/direct_bytes.cuh"
#include "warp/direct_float.cuh"
#include "warp/two_token_product.cuh"

namespace mixgemm {

// The main loop: every `step`-th chunk up to `end`. The first has been requested.
template <class Config, class Product>
__device__ inline void multiply_chunks(Product& product, const WeightStream<Config>& stream,
                                       WeightChunk<Config>& weights,
                                       typename Product::Inputs& inputs, int first, int end,
                                       int step) {
#pragma unroll 1
  for (int chunk = first; chunk < end;) {
    product.multiply(weights, inputs);
    chunk += step;
    if (chunk >= end) break;
    stream.load(weights, chunk);
    product.load(inputs, chunk);
  }
  product.finish();
}

template <class Config, class Product>
struct StreamingKernel {
  static_assert(Config::kStages == 1, "more warps hide latency better than more registers");
  using Params = DecodeParams;
  using Input = typename Config::Input;
  using Scheduler = typename Config::Scheduler;
  static constexpr int kRegisters = Config::kRegisters;
  // FP8's true division would take more registers than the tiles have.
  static constexpr bool kQuantizesFragments =
      Config::kWarpTokens > kMaxSharedTokens&& kScalarOf<typename Config::Element> == Scalar::kInt8;
  static constexpr bool kPrefetches = !Scheduler::kGrouped;

  __device__ static WorkTile work_of(const Params& params) {
    if constexpr (Scheduler::kGrouped)
      return Scheduler::only_work(params.schedule);
    else
      return Scheduler::work_at(params.schedule, params.first_token_tile + blockIdx.z,
                                params.first_channel_tile + blockIdx.y, blockIdx.x);
  }

  // Fills `inputs` with the warp's first chunk, and gives the rows' scales.
  __device__ static const float* quantize_input(const Schedule& schedule, const WorkTile& work,
                                                Product& product, typename Product::Inputs& inputs,
                                                int chunk) {
    const Problem& problem = schedule.problem;
    uint8_t* memory = arch::shared_memory() + schedule.reduction.bytes();
    if constexpr (kQuantizesFragments) {
      if (problem.m > kMaxSharedTokens) {
        const FragmentQuantizer<Config> quantizer(memory, problem.x);
        quantizer.quantize(inputs, work, chunk);
        return quantizer.row_scales(work);
      }
    }
    const SharedTokens<typename Config::Element> tokens(memory, problem);
    product.bind(tokens.quantize(work.chunks), work);
    if (chunk < work.chunks.first + work.chunks.count) product.load(inputs, chunk);
    return tokens.row_scales();
  }

  __device__ static void run(const Params& params) {
    const Schedule& schedule = params.schedule;
    const Problem& problem = schedule.problem;
    Scheduler::await_routing(schedule);
    if (!params.delays_pdl_trigger) arch::pdl_trigger();
    const arch::Pacer<kPrefetches> pacer;

    const WorkTile work = work_of(params);
    if (Scheduler::kGrouped && !work.has_tokens()) return arch::pdl_wait();
    const int warp = warp_index(), slice = schedule.warps_n.quotient(warp),
              slices = schedule.slices;
    const int strip = schedule.warps_n.remainder(warp) * kWarpStrips<Config>;
    const Range chunks = work.chunks;
    const int first = chunks.first + slice, end = chunks.first + chunks.count;

    // The weights do not depend on the previous kernel, so they are requested before the PDL wait.
    const WeightStream<Config> stream(schedule, work.first_strip + strip, work.expert);
    WeightChunk<Config> weights;
    if (params.pace) pacer.wait_until(min(slice, params.lookahead) * params.pace);
    if (first < end) stream.load(weights, first);
    if (kPrefetches && !params.pace && warp == 0)
      prefetch_weights<Config>(
          schedule, work, {chunks.first + slices, min(chunks.count - slices, params.lookahead)});
    const auto& weight = Scheduler::weight_of(schedule, work);
    Product product(weight, work.first_strip + strip);
    product.bind(problem.x, work);
    BlockReduction<kDecodeWriterWidth, Product::kOutputScaling, Scheduler::kGrouped> reduction(
        schedule, work);
    reduction.expect_peer_partials();
    if (kPrefetches && params.pace && strip == 0) {
#pragma unroll 1
      for (int i = slice + slices; i < min(chunks.count, params.lookahead); i += slices) {
        pacer.wait_until(i * params.pace);
        prefetch_weights<Config>(schedule, work, {chunks.first + i, 1});
      }
    }

    arch::pdl_wait();
    if (params.delays_pdl_trigger) arch::pdl_trigger();
    typename Product::Inputs inputs;
    const float* row_scales = problem.epilogue.row_scales;
    if constexpr (Input::kFusedQuantizer)
      row_scales = quantize_input(schedule, work, product, inputs, first);
    else if (first < end)
      product.load(inputs, first);
    reduction.request_terms(row_scales);

    multiply_chunks(product, stream, weights, inputs, first, end, slices);
    reduction.store(product.accumulators, {.token = 0, .strip = strip, .slice = slice});
    reduction.finish([] { arch::sync_block(); });
  }
};

template <class Config>
using DirectProduct =
    Select<Config::Input::kQuantized, DirectByteProduct<Config>,
           Select<Config::kWarpTokens == 2, TwoTokenProduct<Config>, DirectFloatProduct<Config>>>;

template <class Config>
using DecodeKernel = StreamingKernel<Config, DirectProduct<Config>>;

template <class Config>
using Dp4aKernel = StreamingKernel<Config, Dp4aProduct<Config>>;

}  // namespace mixgemm
