// The format's dequantizer, as the main loops use it: one for each strip that a warp multiplies.
#pragma once

#include "core/config.h"
#include "warp/lane.cuh"

namespace mixgemm {

template <class Config>
using Dequantizer =
    typename Config::Scales::template Dequantizer<typename Config::Code, typename Config::Element>;

// A quad's four lanes need the same terms of each group. With fine groups each lane works out those
// of one group, and shares them when that group's turn comes. A round covers four of the smallest
// groups that the format can have, or all of a warp's depth if that is less.
template <class Config>
struct QuadRound {
  static constexpr int kGroupSteps = max(Config::Scales::kMinGroupDepth / kStepDepth, 1);
  static constexpr int kSteps = min(4 * kGroupSteps, Config::kWarpDepth / kStepDepth);

  // Counted from the start of the round.
  __device__ static int own_step() { return lane_in_quad() * kGroupSteps % kSteps; }
  static constexpr int owner_of(int step) { return step % kSteps / kGroupSteps; }
};

template <class Config>
class QuadSharedDequantizer : public Dequantizer<Config> {
  using Record = typename Config::Scales::Record;
  using Terms = decltype(Dequantizer<Config>().terms_of(Record(), RecordFormat()));

 public:
  __device__ void start_round(const Record& own_record, const RecordFormat& format) {
    own_ = this->terms_of(own_record, format);
  }

  __device__ void enter_step(int step) {
    Terms terms;
#pragma unroll
    for (unsigned i = 0; i < sizeof(terms) / sizeof(uint32_t); ++i)
      terms.pairs[i] =
          arch::shuffle(own_.pairs[i], 4 * quad_index() + QuadRound<Config>::owner_of(step));
    this->set_terms(terms);
  }

 private:
  Terms own_ = {};
};

template <class Config>
using StagedDequantizer =
    Select<Config::kFineGroups, QuadSharedDequantizer<Config>, Dequantizer<Config>>;

// A narrow wgmma tile is bound by its instructions, and has fewer sums in a chunk than weights. So
// it scales the sums, unless the format scales its weights for free.
template <class Config>
inline constexpr bool kScalesSums =
    Config::kSpec.family == Family::kWgmma && Config::kWarpTokens <= 64 &&
    !Config::Input::kQuantized && Config::kGroupScales && !Config::kFineGroups &&
    !Config::Scales::kHasOffsets && !Config::Scales::kScalesWhileUnpacking;

// For a main loop that reads stages, or that scales 16-bit weights or the sums of quantized input.
template <class Config>
constexpr OutputScaling staged_output_scaling() {
  if constexpr (Config::Input::kQuantized)
    return {.channel_scales = !Config::kGroupScales || Config::Scales::kRelativeToChannel};
  else if constexpr (kScalesSums<Config>)
    return {false, Config::Code::template ToFloat<typename Config::Element>::kUnit};
  else
    return {Dequantizer<Config>::kUsesChannelScales, Dequantizer<Config>::kUnit};
}

}  // namespace mixgemm
