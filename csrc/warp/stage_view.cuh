// A warp's view of a pipeline stage.
#pragma once

#include "core/schedule.h"
#include "core/stage.h"
#include "warp/codes.cuh"
#include "warp/record.cuh"

namespace mixgemm {

struct WarpStage {
  const uint8_t* panel;    // at its first token
  const uint8_t* codes;    // at its first strip and atom
  const uint8_t* records;  // at its first strip, and the stage's first group
  const float* scales;     // at its first token, or null
  int strip_code_bytes, strip_record_bytes;
  int first_group;  // of the stage
  int first_step;   // of the warp, along all of K

  template <int Bits, int Strips>
  __device__ void load_codes(AtomCodes<Bits> (&into)[Strips], int atom) const {
#pragma unroll
    for (int s = 0; s < Strips; ++s)
      into[s] = AtomCodes<Bits>::by_steps(codes + s * strip_code_bytes + atom * atom_bytes(Bits));
  }

  __device__ bool starts_group(const Schedule& schedule, int step) const {
    return schedule.group_steps.remainder(first_step + step) == 0;
  }

  // Readies each strip's unpacker for a step.
  template <class Config, class Unpacker, int Strips>
  __device__ void enter_step(const Schedule& schedule, int step,
                             Unpacker (&unpackers)[Strips]) const {
    constexpr bool kAffine = Config::kMode == ScaleMode::kAffine;
    const RecordFormat& format = schedule.problem.weight.format;
    if (!Config::kGrouped || (Config::kInteger && schedule.record_bytes == 0)) return;
#pragma unroll
    for (int s = 0; s < Strips; ++s) {
      if constexpr (kAffine && !Config::kInteger) {
        if (step % kAtomSteps == 0)
          unpackers[s].prepare_own_step(record<Config>(schedule, s, step + lane_in_quad()), format);
        unpackers[s].enter_step(step % kAtomSteps);
      } else if (step == 0 || (kAffine && starts_group(schedule, step))) {
        unpackers[s].set_group(record<Config>(schedule, s, step), format);
      }
    }
  }

  template <class Config>
  __device__ Record<Config::kMode> record(const Schedule& schedule, int strip, int step) const {
    const int group = schedule.group_of_step(first_step + step) - first_group;
    Record<Config::kMode> record;
    record.load(records + strip * strip_record_bytes + group * schedule.record_bytes,
                schedule.problem.weight.format);
    return record;
  }
};

// The block scales of this lane's two tokens in a tile, or ones.
__device__ inline Float2 load_token_scales(const float* scales, int tile) {
  if (!scales) return {1, 1};
  return reinterpret_cast<const Float2*>(scales)[4 * tile + lane_in_quad()];
}

// `first_step` is that of the stage at `memory`.
template <class Config>
__device__ inline WarpStage view_stage(const WarpPosition& warp, const Schedule& schedule,
                                       const StageLayout& layout, const uint8_t* memory,
                                       int first_step) {
  const auto [token, strip, slice] = warp;
  constexpr int kSliceBytes = Config::kWarpDepth * sizeof(typename Config::Input);
  constexpr int kSliceAtoms = Config::kWarpDepth / kAtomDepth;
  const float* scales = reinterpret_cast<const float*>(memory + layout.scales_at);
  return {
      .panel = memory + slice * Config::kBlockTokens * kSliceBytes + token * kPanelBytes,
      .codes = memory + layout.codes_at + strip * layout.strip_code_bytes +
               slice * kSliceAtoms * atom_bytes(Config::kBits),
      .records = memory + layout.records_at + strip * layout.strip_record_bytes,
      .scales =
          schedule.problem.x.block_scales ? scales + slice * Config::kBlockTokens + token : nullptr,
      .strip_code_bytes = layout.strip_code_bytes,
      .strip_record_bytes = layout.strip_record_bytes,
      .first_group = schedule.group_of_step(first_step),
      .first_step = first_step + slice * kSliceAtoms * kAtomSteps,
  };
}

}  // namespace mixgemm
