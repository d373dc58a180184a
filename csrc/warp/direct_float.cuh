// A warp's product of streamed weights and 16-bit activations, which it reads through L1.
#pragma once

#include "arch/arithmetic.cuh"
#include "warp/dequantizer.cuh"
#include "warp/weight_stream.cuh"

namespace mixgemm {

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

  // Quad g has token g of each tile, and its lane t the 16 columns of step t, to match by_units.
  struct Inputs {
    Word4 words[kTiles][kChunkAtoms][2];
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
    k_ = x.k;
#pragma unroll
    for (int i = 0; i < kTiles; ++i) {
      const uint32_t token = work.input_row(8 * i + quad_index());
      rows_[i] = static_cast<const T*>(x.data) + token * x.stride + kStepDepth * lane_in_quad();
    }
  }

  __device__ void load(Inputs& into, uint32_t chunk) const {
    const int columns = k_ - chunk * kChunkDepth;
    if (columns >= kChunkDepth) [[likely]]
      load_columns(into, chunk, kChunkDepth);
    else
      load_columns(into, chunk, columns - kStepDepth * lane_in_quad());
  }

  __device__ void multiply(const WeightChunk<Config>& weights, const Inputs& x) {
    if constexpr (!kScalesWeights) {
#pragma unroll
      for (int s = 0; s < kStrips; ++s)
        multiply_group(accumulators[s], weights.codes[s], weights.records[s][0], x);
    } else {
      multiply_scaled(weights, x);
    }
  }

  __device__ void finish() {}

 private:
  using Codes = AtomCodes<Config::kBits>;

  __device__ void load_columns(Inputs& into, uint32_t chunk, int columns) const {
#pragma unroll
    for (int i = 0; i < kTiles; ++i) {
      const T* row = rows_[i] + uint64_t{chunk} * kChunkDepth;
#pragma unroll
      for (int piece = 0; piece < 2 * kChunkAtoms; ++piece) {
        const int column = piece / 2 * kAtomDepth + piece % 2 * 8;
        into.words[i][piece / 2][piece % 2] =
            column < columns ? *reinterpret_cast<const Word4*>(row + column) : Word4{};
      }
    }
  }

  // Two fragments trade halves, so that each meets activations in neighbouring registers.
  template <class Unpack>
  __device__ static void multiply_atom(Float4 (&into)[kTiles], const Unpack& unpack,
                                       const Codes& codes, const Inputs& x, int atom) {
#pragma unroll
    for (int j = 0; j < kAtomSteps; j += 2) {
      const Word4 even = unpack(codes, j), odd = unpack(codes, j + 1);
#pragma unroll
      for (int far = 0; far < 2; ++far) {
        const Word4 fragment{even[2 * far], even[2 * far + 1], odd[2 * far], odd[2 * far + 1]};
#pragma unroll
        for (int i = 0; i < kTiles; ++i)
          Config::Input::mma(into[i], fragment, x.words[i][atom][far][j],
                             x.words[i][atom][far][j + 1]);
      }
    }
  }

  __device__ void multiply_scaled(const WeightChunk<Config>& weights, const Inputs& x) {
#pragma unroll
    for (int s = 0; s < kStrips; ++s)
#pragma unroll
      for (int a = 0; a < kChunkAtoms; ++a) {
        dequantizers_[s].set_group(weights.records[s][a], format_);
        multiply_atom(accumulators[s], dequantizers_[s], weights.codes[s][a], x, a);
      }
  }

  __device__ void multiply_group(Float4 (&into)[kTiles], const Codes (&codes)[kChunkAtoms],
                                 const typename Scales::Record& record, const Inputs& x) const {
    Unpacker unpack;
    if constexpr (Scales::kHasZeroBytes) unpack.set_zero_bytes(record.zero_bytes);
    Float4 group[kTiles] = {};
#pragma unroll
    for (int a = 0; a < kChunkAtoms; ++a)
      multiply_atom(Config::kGroupScales ? group : into, unpack, codes[a], x, a);
    if constexpr (Config::kGroupScales) {
      const Float2 scales = record.scales(format_);
#pragma unroll
      for (int i = 0; i < 4 * kTiles; ++i)
        into[i / 4][i % 4] =
            arch::multiply_add(group[i / 4][i % 4], scales[i % 4 / 2], into[i / 4][i % 4]);
    }
  }

  const RecordFormat& format_;
  Dequantizer<Config> dequantizers_[kStrips];
  const T* rows_[kTiles];
  int k_;
};

}  // namespace mixgemm
