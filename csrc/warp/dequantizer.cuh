// The format's dequantizer, as the main loops use it: one for each strip that a warp multiplies.
#pragma once

#include "core/config.h"
#include "warp/lane.cuh"

namespace mixgemm {

template <class Config>
using Dequantizer =
    typename Config::Scales::template Dequantizer<typename Config::Code, typename Config::Element>;

// In a staged main loop, a quad's four lanes need the same terms at each step. Where those take
// long to work out, each lane works out one step of the atom, and shares it when that step comes.
template <class Base>
class QuadSharedDequantizer : public Base {
 public:
  template <class Record>
  __device__ void prepare_own_step(const Record& record, const RecordFormat& format) {
    own_ = Base::terms_of(record, format);
  }

  __device__ void enter_step(int step) {
    typename Base::Terms terms;
#pragma unroll
    for (unsigned i = 0; i < sizeof(terms) / sizeof(uint32_t); ++i)
      terms[i] = arch::shuffle(own_[i], 4 * quad_index() + step);
    Base::set_terms(terms);
  }

 private:
  typename Base::Terms own_ = {};
};

template <class Config>
using StagedDequantizer = Select<Config::Scales::kDecodedOncePerQuad,
                                 QuadSharedDequantizer<Dequantizer<Config>>, Dequantizer<Config>>;

// For a main loop that scales 16-bit weights before the MMA, or the accumulators of quantized
// input.
template <class Config>
constexpr OutputScaling staged_output_scaling() {
  if constexpr (Config::Input::kQuantized)
    return {.channel_scales = !Config::kGroupScales || Config::Scales::kRelativeToChannel};
  else
    return {Dequantizer<Config>::kUsesChannelScales, Dequantizer<Config>::kUnit};
}

}  // namespace mixgemm
