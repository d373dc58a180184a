// A warp's product of streamed weights and 16-bit activations, which it reads through L1.
#pragma once

#include "warp/dequantizer.cuh"
#include "warp/group_sums.cuh"
#include "warp/weight_stream.cuh"

namespace mixgemm {

// Lane t of a quad holds the 16 columns of step t of each atom, to match by_units.
using TokenSteps = Word4[kChunkAtoms][2];

// A quad's token in each MMA tile.
template <class T, int Tiles>
class TokenRows {
 public:
  __device__ void bind(const Activations& x, const WorkTile& work, int token_in_tile) {
    k_ = x.k;
#pragma unroll
    for (int i = 0; i < Tiles; ++i) {
      const uint32_t token = work.input_row(8 * i + token_in_tile);
      rows_[i] = static_cast<const T*>(x.data) + token * x.stride + kStepDepth * lane_in_quad();
    }
  }

  __device__ void load(TokenSteps (&into)[Tiles], uint32_t chunk) const {
    const int columns = k_ - chunk * kChunkDepth;
    if (columns >= kChunkDepth) [[likely]]
      load_where(into, chunk, [](int) { return true; });
    else
      load_where(into, chunk,
                 [&](int column) { return column < columns - kStepDepth * lane_in_quad(); });
  }

  // Only the atoms for which `wants` holds, and zeros for the others.
  template <class Wants>
  __device__ void load(TokenSteps (&into)[Tiles], uint32_t chunk, Wants wants) const {
    const int columns = k_ - kStepDepth * lane_in_quad() - chunk * kChunkDepth;
    load_where(into, chunk,
               [&](int column) { return wants(column / kAtomDepth) & (column < columns); });
  }

 private:
  template <class Test>
  __device__ void load_where(TokenSteps (&into)[Tiles], uint32_t chunk, Test test) const {
#pragma unroll
    for (int i = 0; i < Tiles; ++i) {
      const T* row = rows_[i] + uint64_t{chunk} * kChunkDepth;
#pragma unroll
      for (int piece = 0; piece < 2 * kChunkAtoms; ++piece) {
        const int column = piece / 2 * kAtomDepth + piece % 2 * 8;
        into[i][piece / 2][piece % 2] =
            test(column) ? *reinterpret_cast<const Word4*>(row + column) : Word4{};
      }
    }
  }

  const T* rows_[Tiles];
  int k_;
};

// Two fragments trade halves, so that each meets activations in neighbouring registers.
template <class Config, class Unpack, int Tiles>
__device__ inline void multiply_atom(Float4 (&into)[Tiles], const Unpack& unpack,
                                     const AtomCodes<Config::kBits>& codes,
                                     const TokenSteps (&x)[Tiles], int atom) {
#pragma unroll
  for (int j = 0; j < kAtomSteps; j += 2) {
    const Word4 even = unpack(codes, j), odd = unpack(codes, j + 1);
#pragma unroll
    for (int far = 0; far < 2; ++far) {
      const Word4 fragment{even[2 * far], even[2 * far + 1], odd[2 * far], odd[2 * far + 1]};
#pragma unroll
      for (int i = 0; i < Tiles; ++i)
        Config::Input::mma(into[i], fragment, x[i][atom][far][j], x[i][atom][far][j + 1]);
    }
  }
}

// A fragment of ones in the unpacker's unit, whose product is each token's sum of activations.
template <class Config>
struct Ones {
  using T = typename Config::Element;

  __device__ Word4 operator()(const AtomCodes<Config::kBits>&, int) const {
    constexpr float kOne = 1 / Config::Code::template ToFloat<T>::kUnit;
    const uint32_t pair = arch::pack_pair<T>(kOne, kOne);
    return {pair, pair, pair, pair};
  }
};

template <class Config>
class DirectFloatProduct {
  using T = typename Config::Element;
  static constexpr int kStrips = kWarpStrips<Config>;
  static constexpr int kTiles = Config::kTokenTiles;
  using Scales = typename Config::Scales;
  using Unpacker = typename Config::Code::template ToFloat<T>;
  // With few tokens it is cheaper, and more exact, to scale a group's accumulators than its
  // weights. That cannot be done for groups smaller than the atom that each MMA draws on.
  static constexpr bool kScalesWeights = Config::kFineGroups;

 public:
  static constexpr OutputScaling kOutputScaling =
      kScalesWeights ? staged_output_scaling<Config>()
                     : OutputScaling{!Config::kGroupScales, Unpacker::kUnit};

  struct Inputs {
    TokenSteps steps[kTiles];
  };

  Float4 accumulators[kStrips][kTiles] = {};

  __device__ DirectFloatProduct(const PackedWeight& weight, int first_strip)
      : format_(weight.format) {
    if constexpr (kScalesWeights) {
#pragma unroll
      for (int s = 0; s < kStrips; ++s) dequantizers_[s].start(weight, first_strip + s);
    }
  }

  __device__ void bind(const Activations& x, const WorkTile& work) {
    rows_.bind(x, work, quad_index());
  }

  __device__ void load(Inputs& into, uint32_t chunk) const { rows_.load(into.steps, chunk); }

  __device__ void multiply(const WeightChunk<Config>& weights, const Inputs& x) {
    if constexpr (kScalesWeights)
      multiply_scaled(weights, x);
    else
      multiply_group(weights, x);
  }

  __device__ void finish() {}

 private:
  __device__ void multiply_scaled(const WeightChunk<Config>& weights, const Inputs& x) {
#pragma unroll
    for (int s = 0; s < kStrips; ++s)
#pragma unroll
      for (int a = 0; a < kChunkAtoms; ++a) {
        auto& dequantize = dequantizers_[s];
        if constexpr (WeightChunk<Config>::kRecords == kChunkAtoms) {
          dequantize.set_terms(dequantize.terms_of(weights.records[s][a], format_));
        } else {
          if (a == 0) dequantize.start_round(weights.records[s][0], format_);
          dequantize.enter_step(a * kAtomSteps + lane_in_quad());
        }
        multiply_atom<Config>(accumulators[s], dequantize, weights.codes[s][a], x.steps, a);
      }
  }

  __device__ void multiply_group(const WeightChunk<Config>& weights, const Inputs& x) {
    Float4 x_sums[kTiles] = {};
    if constexpr (Scales::kHasOffsets) {
#pragma unroll
      for (int a = 0; a < kChunkAtoms; ++a)
        multiply_atom<Config>(x_sums, Ones<Config>(), {}, x.steps, a);
    }
#pragma unroll
    for (int s = 0; s < kStrips; ++s) {
      const Unpacker unpack = unpacker_for<Config>(weights.records[s][0]);
      Float4 dots[kTiles] = {};
#pragma unroll
      for (int a = 0; a < kChunkAtoms; ++a)
        multiply_atom<Config>(Config::kGroupScales ? dots : accumulators[s], unpack,
                              weights.codes[s][a], x.steps, a);
      if constexpr (Config::kGroupScales)
        add_group<Config>(accumulators[s], dots, x_sums, weights.records[s][0], format_);
    }
  }

  const RecordFormat& format_;
  StagedDequantizer<Config> dequantizers_[kStrips];
  TokenRows<T, kTiles> rows_;
};

}  // namespace mixgemm
