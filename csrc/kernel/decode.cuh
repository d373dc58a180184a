// The decode and dp4a families, for few tokens, where the time goes on reading the weights.
//
// Each warp streams its own strips and slice of K, from global memory straight into
// registers, and meets the others once, at the end. A block can be as narrow as one strip, so even
// small layers fill the GPU.
#pragma once

#include "arch/pdl.cuh"
#include "threadblock/block_reduction.cuh"
#include "threadblock/prefetch.cuh"
#include "threadblock/quantize_tokens.cuh"
#include "warp/weight_stream.cuh"

namespace mixgemm {

inline constexpr int kDecodeWriterWidth = 1;  // the most threads, for the shortest wait

// The grid is (rank in the split, channel tile, token tile).
struct DecodeParams {
  int first_token, first_strip;
  int lookahead;  // chunks that a block asks into L2 beyond those in its registers
  uint16_t pace;  // cycles from one chunk's request to the next's; see kPacedCycles
  // A brief kernel holds the next one back until its own turn has come. Otherwise several would be
  // waiting at once, their blocks spread unevenly over the SMs.
  uint16_t brief;
  Schedule schedule;
};

// Quantizing makes a kernel of its own, since a cold one waits for each line of code it jumps to.
template <class Config, class Product, bool Quantizes>
__global__ void __maxnreg__(Config::kRegisters)
    decode_gemm(const __grid_constant__ DecodeParams params) {
  static_assert(Config::kStages == 1, "more warps hide latency better than more registers");
  constexpr bool kPaced = Config::kInteger && !Quantizes;
  const Schedule& schedule = params.schedule;
  const Problem& problem = schedule.problem;
  if (!params.brief) arch::pdl_trigger();
  const arch::Pacer<kPaced> pacer;

  const BlockPosition block{
      params.first_token + static_cast<int>(blockIdx.z) * Config::kWarpTokens,
      params.first_strip + static_cast<int>(blockIdx.y) * schedule.block_strips,
      static_cast<int>(blockIdx.x)};
  const int warp = warp_index(), slice = schedule.warps_n.quotient(warp), slices = schedule.slices;
  const int strip = schedule.warps_n.remainder(warp) * kWarpStrips<Config>;
  const Range chunks = schedule.chunks[block.rank];
  const int first = chunks.first + slice, end = chunks.first + chunks.count;

  // The weights do not depend on the kernel ahead, so they are requested before waiting for it.
  const WeightStream<Config> stream(schedule, block.first_strip + strip);
  WeightChunk<Config> weights;
  pacer.wait_until(min(slice, params.lookahead) * params.pace);
  if (first < end) stream.load(weights, first);
  if (!kPaced && warp == 0)
    prefetch_weights<Config>(schedule, block.first_strip,
                             {chunks.first + slices, min(chunks.count - slices, params.lookahead)});
  Product product(problem.weight, block.first_strip + strip);
  product.bind(problem.x, problem.m, block.first_token);
  BlockReduction<kDecodeWriterWidth> sums(schedule, block);
  sums.expect_peer_partials();
  if (kPaced && strip == 0) {
#pragma unroll 1
    for (int i = slice + slices; i < min(chunks.count, params.lookahead); i += slices) {
      pacer.wait_until(i * params.pace);
      prefetch_weights<Config>(schedule, block.first_strip, {chunks.first + i, 1});
    }
  }

  arch::pdl_wait();
  if (params.brief) arch::pdl_trigger();
  const float* row_scales = problem.epilogue.row_scales;
  if constexpr (Quantizes) {
    const SharedTokens tokens(arch::shared_memory() + schedule.reduction.bytes(), problem);
    product.bind(tokens.quantize(chunks), problem.m, block.first_token);
    row_scales = tokens.row_scales();
  }
  typename Product::Inputs inputs;
  if (first < end) product.load(inputs, first);
  sums.request_terms(row_scales);

#pragma unroll 1
  for (int chunk = first; chunk < end;) {
    product.multiply(weights, inputs);
    chunk += slices;
    if (chunk >= end) break;
    stream.load(weights, chunk);
    product.load(inputs, chunk);
  }

  product.finish();
  sums.post(product.sums, {.token = 0, .strip = strip, .slice = slice});
  sums.finish([] { arch::sync_block(); });
}

}  // namespace mixgemm
