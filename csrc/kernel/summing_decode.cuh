// The second product of a mixture-of-experts layer and its weighted sum in one kernel, for a token
// or two. It is the decode family's main loop, but a block's warps take different experts: those
// that would divide K among them divide the token's choices first, and K within each choice.
#pragma once

#include "kernel/decode.cuh"

namespace mixgemm {

template <class Config>
class SummingDecodeKernel {
  using Scheduler = typename Config::Scheduler;
  using Product = DirectProduct<Config>;
  static constexpr int kStrips = kWarpStrips<Config>;
  static constexpr int kPairs = kStrips * kStripPairs;
  using Terms = ChannelTerms<kStrips, Product::kOutputScaling>;

 public:
  using Params = DecodeParams;
  static constexpr int kRegisters = Config::kRegisters;

  __device__ static void run(const Params& params) {
    const Schedule& schedule = params.schedule;
    const auto [token, channel_tile] =
        schedule.bands.at(blockIdx.x, schedule.grouping.ids.top_k.quotient(schedule.problem.m));
    const int warp = warp_index(), j = schedule.choice_slices.quotient(warp);
    Scheduler::await_routing(schedule);
    const WorkTile work =
        Scheduler::work_at(schedule, token * schedule.grouping.ids.top_k.value() + j, channel_tile);

    Float2* shares = reinterpret_cast<Float2*>(arch::shared_memory());  // [warp][pair]
    if (work.has_tokens()) {
      multiply(schedule, work, schedule.choice_slices.remainder(warp),
               schedule.grouping.weights.index(token, j), shares + warp * kPairs);
    } else {
      arch::pdl_wait();
      if (lane_index() < kPairs) shares[warp * kPairs + lane_index()] = {};
    }
    arch::sync_block();

    const int pair = work.first_strip * kStripPairs + threadIdx.x;
    if (threadIdx.x >= kPairs || pair >= schedule.pairs) return;
    OutputWriter<1, OutputScaling{}>(schedule, pair)
        .write(token, add_in_order<1>(shares + threadIdx.x, schedule.slices, kPairs), 1);
  }

 private:
  // Leaves the warp's weighted share of each pair of channels in `shares`.
  __device__ static void multiply(const Schedule& schedule, const WorkTile& work, int slice,
                                  int64_t weight_index, Float2* shares) {
    const int slices = schedule.choice_slices.value(), chunks = work.chunks.count;
    const WeightStream<Config> stream(schedule, work.first_strip, work.expert);
    WeightChunk<Config> weights;
    if (slice < chunks) stream.load(weights, slice);
    const auto& weight = Scheduler::weight_of(schedule, work);
    Product product(weight, work.first_strip);
    product.bind(schedule.problem.x, work);
    Terms terms(schedule, work.first_strip * kStripPairs + quad_index(), kStripPairs, work.expert);

    arch::pdl_wait();
    arch::pdl_trigger();
    typename Product::Inputs inputs;
    if (slice < chunks) product.load(inputs, slice);
    if (slice == 0) terms.request_bias();
    const Matrix& routing_weights = schedule.grouping.weights;
    const uint32_t weight_bits =
        load_bits(routing_weights.data, weight_index, routing_weights.type);
    const float* row_scales = schedule.problem.epilogue.row_scales;
    const float row_scale = row_scales ? row_scales[work.first_token] : 1;
    multiply_chunks(product, stream, weights, inputs, slice, chunks, slices);

    terms.resolve();
    const float factor = to_float(weight_bits, routing_weights.type);
    if (lane_in_quad() != 0) return;
#pragma unroll
    for (int s = 0; s < kStrips; ++s) {
      const Float4& sums = product.accumulators[s][0];
      shares[s * kStripPairs + quad_index()] = {factor * terms.apply(sums[0], s, 0, row_scale),
                                                factor * terms.apply(sums[2], s, 1, row_scale)};
    }
  }
};

}  // namespace mixgemm
