// Fills a ring's stages with bulk tensor copies. Whatever lies outside an array arrives as zeros.
#pragma once

#include "arch/tensor_copy.cuh"
#include "core/schedule.h"
#include "core/stage.h"
#include "threadblock/ring.cuh"

namespace mixgemm {

struct InputMaps {
  arch::TensorMap x;             // [token][column]
  arch::TensorMap codes;         // [strip][plane of an atom][word]
  arch::TensorMap records;       // [strip][group][word]
  arch::TensorMap block_scales;  // [chunk][token]
};

// One thread loads the weights, and another the activations.
template <class Config>
class TensorLoader {
  static constexpr int kTokens = Config::kWarpTokens;
  static constexpr int kPanelColumns = kPanelBytes / sizeof(typename Config::Input);

 public:
  __device__ TensorLoader(const Schedule& schedule, const StageLayout& layout,
                          const InputMaps& maps)
      : schedule_(schedule), layout_(layout), maps_(maps) {}

  __device__ int depth() const { return schedule_.slices * Config::kWarpDepth; }

  __device__ void load_weights(const Ring& ring, const BlockPosition& block, int column) const {
    arch::arrive_expecting(
        ring.full_barrier(),
        schedule_.block_strips * (layout_.strip_code_bytes + layout_.strip_record_bytes));
    arch::load_box(ring.stage() + layout_.codes_at, maps_.codes, 0,
                   static_cast<uint32_t>(column) / kAtomDepth * (Config::kBits / 4),
                   block.first_strip, ring.full_barrier());
    if (Config::kGrouped && layout_.groups > 0)
      arch::load_box(ring.stage() + layout_.records_at, maps_.records, 0,
                     schedule_.group_of_step(static_cast<uint32_t>(column) / kStepDepth),
                     block.first_strip, ring.full_barrier());
  }

  __device__ void load_activations(const Ring& ring, const BlockPosition& block, int column) const {
    arch::arrive_expecting(
        ring.full_barrier(),
        layout_.codes_at + (has_block_scales() ? schedule_.slices * kTokens * 4 : 0));
    uint8_t* panel = ring.stage();
#pragma unroll 1
    for (int at = column; at < column + depth(); at += kPanelColumns) {
      arch::load_box(panel, maps_.x, at, block.first_token, ring.full_barrier());
      panel += kTokens * kPanelBytes;
    }
    if (has_block_scales())
      arch::load_box(ring.stage() + layout_.scales_at, maps_.block_scales, block.first_token,
                     column / kChunkDepth, ring.full_barrier());
  }

 private:
  __device__ bool has_block_scales() const {
    return Config::kInteger && Config::kGrouped && schedule_.problem.x.block_scales;
  }

  const Schedule& schedule_;
  const StageLayout& layout_;
  const InputMaps& maps_;
};

}  // namespace mixgemm
