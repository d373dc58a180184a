// A warpgroup's product with FP8 activations, whose sums are drained into float32 after each chunk.
#pragma once

#include "arch/tma.cuh"
#include "warp/byte_scaler.cuh"
#include "warp/stage_view.cuh"
#include "warp/warpgroup_batch.cuh"

namespace mixgemm {

inline constexpr int kChunkFragments = 2 * kChunkAtoms;

// A strip's codes and scales in one chunk, for groups of whole chunks.
template <class Config>
class ScaledChunk {
 public:
  // Whether there are registers for the next chunk while this one is multiplied.
  static constexpr bool kLoadsAhead =
      Config::kBits < 8 && Config::kRegisters - Config::kWarpTokens - 2 * Config::kBits >= 40;

  __device__ bool load(const WarpStage<Config>& stage) {
    stage.enter_step(0, scaler_);
#pragma unroll
    for (int atom = 0; atom < kChunkAtoms; ++atom) stage.load_codes(codes_[atom], atom);
    return true;
  }

  __device__ Word4 fragment(int j) const {
    return scaler_[0].fragment(codes_[j / 2][0], j % 2 * 2);
  }

  __device__ void add(Float4& accumulators, const Float4& dots, const Float2& token_scales) const {
    scaler_[0].add(accumulators, dots, {}, token_scales);
  }

 private:
  AtomCodes<Config::kBits> codes_[kChunkAtoms][1];
  ByteScaler<Config> scaler_[1];
};

// The same for four groups whose scales go into the codes.
template <class Config>
class FoldedChunk {
  using Folded = typename Config::Scales::Folded;

 public:
  static constexpr bool kLoadsAhead = true;

  // A strip past the end of the weight has no scales, and must not keep the others from folding.
  __device__ explicit FoldedChunk(bool strip_exists) : strip_exists_(strip_exists) {}

  // Tells whether the whole warpgroup can fold this chunk exactly.
  __device__ bool load(const WarpStage<Config>& stage) {
#pragma unroll
    for (int j = 0; j < kChunkFragments; ++j) {
      Folded group[1];
      stage.enter_step(2 * j, group);
      groups_[j] = group[0];
    }
#pragma unroll
    for (int atom = 0; atom < kChunkAtoms; ++atom) stage.load_codes(codes_[atom], atom);
    const bool fits = !strip_exists_ | Folded::fit(groups_);
    return in_uniform_register(arch::sync_threads_and(barrier_, 128, fits));
  }

  __device__ Word4 fragment(int j) const {
    return groups_[j].fragment(codes_[j / 2][0], j % 2 * 2);
  }

  __device__ void add(Float4& accumulators, const Float4& dots, const Float2& token_scales) const {
#pragma unroll
    for (int i = 0; i < 4; ++i)
      accumulators[i] =
          arch::multiply_add(dots[i], token_scales[i % 2] * Folded::kUnit, accumulators[i]);
  }

 private:
  static constexpr int kFirstBarrier = 8;  // after those of the epilogues

  AtomCodes<4> codes_[kChunkAtoms][1];
  Folded groups_[kChunkFragments];
  int barrier_ = kFirstBarrier + warp_index() / 4;
  bool strip_exists_;
};

// Multiplies stages for as long as `next` can load them. The next chunk's codes are requested
// before the drain and unpacked after it, so that the next wgmma never waits for shared memory.
//
// The last stage is not released, because the drain's loads from it may be pending.
template <class Config, class Reader, class Chunk>
__device__ inline void multiply_chunks(WarpgroupAccumulators<Config>& accumulators, Reader& reader,
                                       Chunk next) {
  static_assert(kWgmmaWarpStrips<Config> == 1, "a second strip's sums would spill");
  if (!reader.has_stage()) return;
  const WarpStage<Config>& stage = reader.stage();
  WarpgroupAccumulators<Config> dots = {};
  Word4 weights[kChunkFragments][1];
  const auto unpack_next = [&] {
#pragma unroll
    for (int j = 0; j < kChunkFragments; ++j) weights[j][0] = next.fragment(j);
  };
  bool more = next.load(stage);
  unpack_next();
#pragma unroll 1
  while (more) {
    issue_batch<E4m3>(dots, weights, arch::panel_descriptor(stage.panel()), false);
    reader.release_previous();
    const WarpStage<Config> multiplied = stage;
    const Chunk current = next;
    reader.advance();
    more = reader.has_stage();
    if (more) reader.stage();  // Otherwise the last stage is loaded again, which saves a branch.
    if constexpr (Chunk::kLoadsAhead) more &= next.load(stage);
    arch::wgmma_wait<0>();
    if constexpr (!Chunk::kLoadsAhead) more &= next.load(stage);
    arch::pin(dots);
#pragma unroll
    for (int i = 0; i < Config::kTokenTiles; ++i)
      current.add(accumulators[0][i], dots[0][i], multiplied.token_scales(i));
    unpack_next();
  }
}

}  // namespace mixgemm
