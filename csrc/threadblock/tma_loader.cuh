// Fills a pipeline's stages with TMA.
#pragma once

#include "arch/tma.cuh"
#include "core/schedule.h"
#include "core/stage.h"
#include "threadblock/pipeline.cuh"

namespace mixgemm {

// One thread loads the weights, and another the activations.
template <class Config>
class TmaLoader {
  static constexpr int kTokens = Config::kWarpTokens;
  static constexpr bool kGrouped = Config::Scheduler::kGrouped;
  // Narrow tiles serve experts with few rows, whose weights are read only once.
  static constexpr bool kHasFewRows = kTokens <= 64;
  static constexpr int kPanelColumns = kPanelBytes / sizeof(typename Config::Element);
  static constexpr int kAtomRows = atom_bytes(Config::kBits) / code_row_bytes(Config::kBits);

 public:
  __device__ explicit TmaLoader(const WgmmaParams& params)
      : schedule_(params.schedule),
        layout_(params.layout),
        maps_(params.maps),
        evicts_weights_(kGrouped ? kHasFewRows : params.evicts_weights) {}

  __device__ int depth() const { return schedule_.slices * Config::kWarpDepth; }

  __device__ void prefetch_maps(const WorkTile& work) const {
    arch::prefetch_tensor_map(maps_.codes.of(strips(work), schedule_.block_strips));
    arch::prefetch_tensor_map(maps_.x.of(tokens(work), kTokens));
    if constexpr (kGrouped) arch::prefetch_tensor_map(maps_.x.whole);
    if constexpr (Config::kGroupScales)
      arch::prefetch_tensor_map(maps_.records.of(strips(work), schedule_.block_strips));
  }

  __device__ void load_weights(const Pipeline& pipeline, const WorkTile& work,
                               uint32_t column) const {
    const int count = strips(work);
    arch::arrive_expecting(pipeline.full_barrier(),
                           count * (layout_.strip_code_bytes + layout_.strip_record_bytes));
    load_strips(pipeline, layout_.codes_at, maps_.codes.of(count, schedule_.block_strips),
                column / kAtomDepth * kAtomRows, work);
    if constexpr (Config::kGroupScales)
      load_strips(pipeline, layout_.records_at, maps_.records.of(count, schedule_.block_strips),
                  schedule_.group_of_step(column / kStepDepth), work);
  }

  // The block's K stops at column `end`.
  __device__ void load_activations(const Pipeline& pipeline, const WorkTile& work, int column,
                                   int end) const {
    const int count = tokens(work), columns = min(depth(), end - column);
    arch::arrive_expecting(pipeline.full_barrier(),
                           count * columns * sizeof(typename Config::Element) +
                               (Config::Input::kBlockScales ? schedule_.slices * kTokens * 4 : 0));
    uint8_t* panel = pipeline.stage();
#pragma unroll 1
    for (int at = column; at < column + columns;
         at += kPanelColumns, panel += kTokens * kPanelBytes)
      load_panel(pipeline, panel, at, work.first_token, count);
    if constexpr (Config::Input::kBlockScales)
      arch::tma_load(pipeline.stage() + layout_.scales_at, maps_.block_scales, work.first_token,
                     column / kChunkDepth, pipeline.full_barrier());
  }

 private:
  __device__ void load_strips(const Pipeline& pipeline, int offset, const arch::TensorMap& map,
                              int row, const WorkTile& work) const {
    uint8_t* to = pipeline.stage() + offset;
    if constexpr (kGrouped)
      arch::tma_load(to, map, 0, row, work.first_strip, work.expert, pipeline.full_barrier(),
                     evicts_weights_);
    else
      arch::tma_load(to, map, 0, row, work.first_strip, pipeline.full_barrier(), evicts_weights_);
  }

  __device__ void load_panel(const Pipeline& pipeline, uint8_t* panel, int column, int first_token,
                             int count) const {
    uint64_t* barrier = pipeline.full_barrier();
    if (kGrouped && count < kTokens) {
#pragma unroll 1
      for (int token = 0; token < count; token += kTokenStep)
        arch::tma_load(panel + token * kPanelBytes, maps_.x.ragged, column, first_token + token,
                       barrier);
    } else {
      arch::tma_load(panel, maps_.x.of(count, kTokens), column, first_token, barrier);
    }
  }

  // The rows to load. Those past an expert's last are the next expert's, and their sums are
  // dropped.
  __device__ int tokens(const WorkTile& work) const {
    return min(kTokens, kGrouped ? round_up(work.tokens(), kTokenStep) : work.tokens());
  }

  __device__ int strips(const WorkTile& work) const {
    return min(schedule_.block_strips, schedule_.strips - work.first_strip);
  }

  const Schedule& schedule_;
  const StageLayout& layout_;
  const InputMaps& maps_;
  bool evicts_weights_;
};

}  // namespace mixgemm
