// Fills a pipeline's stages with bulk tensor copies.
#pragma once

#include "arch/tma.cuh"
#include "core/schedule.h"
#include "core/stage.h"
#include "threadblock/pipeline.cuh"

namespace mixgemm {

// A copy can fill what lies outside its array with zeros, but far more slowly than it reads. So a
// ragged last tile has a map of its own, with a smaller box. The rest of its stage keeps whatever
// was there, and those sums are dropped.
struct TileMaps {
  arch::TensorMap whole, ragged;

  __device__ const arch::TensorMap& of(int size, int tile) const {
    return size < tile ? ragged : whole;
  }
};

struct InputMaps {
  TileMaps x;                    // [token][column]
  TileMaps codes;                // [strip][plane of an atom][word]
  TileMaps records;              // [strip][group][word]
  arch::TensorMap block_scales;  // [chunk][token]
};

// One thread loads the weights, and another the activations.
template <class Config>
class TmaLoader {
  static constexpr int kTokens = Config::kWarpTokens;
  static constexpr int kPanelColumns = kPanelBytes / sizeof(typename Config::Input);

 public:
  __device__ TmaLoader(const Schedule& schedule, const StageLayout& layout, const InputMaps& maps)
      : schedule_(schedule), layout_(layout), maps_(maps) {}

  __device__ int depth() const { return schedule_.slices * Config::kWarpDepth; }

  __device__ void prefetch_maps(const BlockPosition& block) const {
    arch::prefetch_tensor_map(maps_.codes.of(strips(block), schedule_.block_strips));
    arch::prefetch_tensor_map(maps_.x.of(tokens(block), kTokens));
    if (has_records())
      arch::prefetch_tensor_map(maps_.records.of(strips(block), schedule_.block_strips));
  }

  __device__ void load_weights(const Pipeline& pipeline, const BlockPosition& block,
                               uint32_t column) const {
    const int count = strips(block);
    arch::arrive_expecting(pipeline.full_barrier(),
                           count * (layout_.strip_code_bytes + layout_.strip_record_bytes));
    arch::tma_load(
        pipeline.stage() + layout_.codes_at, maps_.codes.of(count, schedule_.block_strips), 0,
        column / kAtomDepth * (Config::kBits / 4), block.first_strip, pipeline.full_barrier());
    if (has_records())
      arch::tma_load(
          pipeline.stage() + layout_.records_at, maps_.records.of(count, schedule_.block_strips), 0,
          schedule_.group_of_step(column / kStepDepth), block.first_strip, pipeline.full_barrier());
  }

  // The block's K stops at column `end`.
  __device__ void load_activations(const Pipeline& pipeline, const BlockPosition& block, int column,
                                   int end) const {
    const int count = tokens(block), columns = min(depth(), end - column);
    arch::arrive_expecting(pipeline.full_barrier(),
                           count * columns * sizeof(typename Config::Input) +
                               (has_block_scales() ? schedule_.slices * kTokens * 4 : 0));
    uint8_t* panel = pipeline.stage();
#pragma unroll 1
    for (int at = column; at < column + columns;
         at += kPanelColumns, panel += kTokens * kPanelBytes)
      arch::tma_load(panel, maps_.x.of(count, kTokens), at, block.first_token,
                     pipeline.full_barrier());
    if (has_block_scales())
      arch::tma_load(pipeline.stage() + layout_.scales_at, maps_.block_scales, block.first_token,
                     column / kChunkDepth, pipeline.full_barrier());
  }

 private:
  __device__ int tokens(const BlockPosition& block) const {
    return min(kTokens, schedule_.problem.m - block.first_token);
  }

  __device__ int strips(const BlockPosition& block) const {
    return min(schedule_.block_strips, schedule_.strips - block.first_strip);
  }

  __device__ bool has_records() const { return Config::kGrouped && layout_.groups > 0; }

  __device__ bool has_block_scales() const {
    return Config::kInteger && Config::kGrouped && schedule_.problem.x.block_scales;
  }

  const Schedule& schedule_;
  const StageLayout& layout_;
  const InputMaps& maps_;
};

}  // namespace mixgemm
