// A warp's product of streamed weights in small groups and two tokens of 16-bit activations.
//
// Each MMA draws on all four steps of an atom, one from each lane of a quad, so its sums normally
// mix their groups. But two tokens leave six of its eight columns free. Here column 2 t + i takes
// token i within group t of a round, and zeros outside it. The MMA hands those two columns to lane
// t, which holds that group's record, and scales four sums in float32 instead of all the weights.
#pragma once

#include "warp/direct_float.cuh"

namespace mixgemm {

template <class Config>
class TwoTokenProduct {
  static_assert(Config::kWarpTokens == 2 && Config::kFineGroups);
  using T = typename Config::Element;
  using Scales = typename Config::Scales;
  using Round = QuadRound<Config>;
  static constexpr int kStrips = kWarpStrips<Config>;
  static constexpr int kRoundAtoms = Round::kSteps / kAtomSteps;

 public:
  static constexpr OutputScaling kOutputScaling{Scales::kRelativeToChannel, 1};

  struct Inputs {
    TokenSteps steps[1];
  };

  Float4 accumulators[kStrips][1] = {};

  __device__ TwoTokenProduct(const PackedWeight& weight, int) : format_(weight.format) {}

  __device__ void bind(const Activations& x, const WorkTile& work) {
    rows_.bind(x, work, quad_index() % 2);
  }

  __device__ void load(Inputs& into, uint32_t chunk) const {
    rows_.load(into.steps, chunk, [](int atom) {
      return Round::owner_of(atom * kAtomSteps + lane_in_quad()) == quad_index() / 2;
    });
  }

  __device__ void multiply(const WeightChunk<Config>& weights, const Inputs& x) {
#pragma unroll
    for (int first = 0; first < kChunkAtoms; first += kRoundAtoms) {
      Float4 x_sums[1] = {};
      if constexpr (Scales::kHasOffsets) {
#pragma unroll
        for (int a = first; a < first + kRoundAtoms; ++a)
          multiply_atom<Config>(x_sums, Ones<Config>(), {}, x.steps, a);
      }
#pragma unroll
      for (int s = 0; s < kStrips; ++s) {
        const typename Scales::Record& record = weights.records[s][first];
        Float4 dots[1] = {};
#pragma unroll
        for (int a = first; a < first + kRoundAtoms; ++a)
          multiply_atom<Config>(dots, unpacker_of(record, a), weights.codes[s][a], x.steps, a);
        add_group<Config>(accumulators[s], dots, x_sums, record, format_);
      }
    }
  }

  // Adds up the quad's four groups. The unpacker's unit applies here, because its product with the
  // largest of MXFP4's channel scales would overflow.
  __device__ void finish() {
#pragma unroll
    for (int s = 0; s < kStrips; ++s)
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        accumulators[s][0][i] += arch::shuffle_xor(accumulators[s][0][i], 1);
        accumulators[s][0][i] += arch::shuffle_xor(accumulators[s][0][i], 2);
        accumulators[s][0][i] *= Config::Code::template ToFloat<T>::kUnit;
      }
  }

 private:
  // For this lane's step of an atom, whose zero points another lane may hold.
  __device__ static auto unpacker_of(typename Scales::Record record, int atom) {
    if constexpr (Scales::kHasZeroBytes && kRoundAtoms > 1)
      record.zero_bytes =
          arch::shuffle(record.zero_bytes,
                        4 * quad_index() + Round::owner_of(atom * kAtomSteps + lane_in_quad()));
    return unpacker_for<Config>(record);
  }

  const RecordFormat& format_;
  TokenRows<T, 1> rows_;
};

}  // namespace mixgemm
