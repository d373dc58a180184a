// A warp's view of a pipeline stage. Its places within a stage are worked out once, since no
// tensor core is fed while a warp does arithmetic on addresses.
#pragma once

#include "core/schedule.h"
#include "core/stage.h"
#include "warp/codes.cuh"
#include "warp/record.cuh"

namespace mixgemm {

template <class Config>
class WarpStage {
  using Codes = AtomCodes<Config::kBits>;
  static constexpr bool kAffine = Config::kMode == ScaleMode::kAffine;
  static constexpr int kSliceAtoms = Config::kWarpDepth / kAtomDepth;
  static constexpr int kSliceBytes = Config::kWarpDepth * sizeof(typename Config::Input);

 public:
  __device__ WarpStage(const Schedule& schedule, const StageLayout& layout,
                       const WarpPosition& warp)
      : schedule_(schedule),
        layout_(layout),
        panel_at_(warp.slice * Config::kBlockTokens * kSliceBytes + warp.token * kPanelBytes),
        records_at_(
            in_uniform_register(layout.records_at + warp.strip * layout.strip_record_bytes)),
        scales_at_(layout.scales_at + (warp.slice * Config::kBlockTokens + warp.token) * 4),
        slice_steps_(warp.slice * kSliceAtoms * kAtomSteps),
        record_at_(records_at_) {
    const int codes_at = layout.codes_at + warp.strip * layout.strip_code_bytes +
                         warp.slice * kSliceAtoms * atom_bytes(Config::kBits);
#pragma unroll
    for (int i = 0; i < Codes::kPlanes; ++i)
      rows_at_[i] = in_register(codes_at + Codes::row_offset(i));
    if (!Config::kFineGroups) record_at_ = in_uniform_register(find_record(0));
  }

  // To the stage at `memory`, which starts at this step of K.
  __device__ void move(const uint8_t* memory, int first_step) {
    memory_ = memory;
    first_step_ = first_step;
    if (kRecordsMayDrift && layout_.records_drift) [[unlikely]]
      record_at_ = find_record(0);
  }

  // At the warp's first token.
  __device__ const uint8_t* panel() const { return memory_ + panel_at_; }

  __device__ bool has_token_scales() const { return schedule_.problem.x.block_scales; }

  // The block scales of this lane's two tokens in a tile.
  __device__ Float2 token_scales(int tile) const {
    return reinterpret_cast<const Float2*>(memory_ + scales_at_)[4 * tile + lane_in_quad()];
  }

  template <int Strips>
  __device__ void load_codes(Codes (&into)[Strips], int atom) const {
#pragma unroll
    for (int s = 0; s < Strips; ++s)
      into[s] = Codes::by_steps(
          memory_ + s * layout_.strip_code_bytes + atom * atom_bytes(Config::kBits), rows_at_);
  }

  __device__ bool starts_group(int step) const {
    return schedule_.group_steps.remainder(first_step_ + slice_steps_ + step) == 0;
  }

  // Readies each strip's unpacker for a step.
  template <class Unpacker, int Strips>
  __device__ void enter_step(int step, Unpacker (&unpackers)[Strips]) const {
    const RecordFormat& format = schedule_.problem.weight.format;
    if constexpr (Config::kGrouped) {
#pragma unroll
      for (int s = 0; s < Strips; ++s) {
        if constexpr (kAffine && !Config::kInteger) {
          if (step % kAtomSteps == 0)
            unpackers[s].prepare_own_step(record(s, step + lane_in_quad()), format);
          unpackers[s].enter_step(step % kAtomSteps);
        } else if (step % kMinGroupSteps == 0 || (kAffine && starts_group(step))) {
          unpackers[s].set_group(record(s, step), format);
        }
      }
    }
  }

 private:
  static constexpr bool kSmall = Config::kMode == ScaleMode::kSmallGroup;
  static constexpr int kMinGroupSteps = kSmall ? kSmallGroupDepth / kStepDepth : kChunkSteps;
  static constexpr bool kRecordsMayDrift =
      Config::kGrouped && !Config::kFineGroups && Config::kBlockDepth >= kChunkDepth;

  // A per-channel weight has none, even where int8 activations take it through the group loop.
  __device__ bool has_records() const {
    return !Config::kInteger || Config::kMode != ScaleMode::kGroup || schedule_.record_bytes > 0;
  }

  __device__ int find_record(int step) const {
    const int first = kSmall ? 0 : first_step_;  // small groups divide every stage alike
    const int group =
        schedule_.group_of_step(first + slice_steps_ + step) - schedule_.group_of_step(first);
    return records_at_ + group * schedule_.record_bytes;
  }

  __device__ Record<Config::kMode> record(int strip, int step) const {
    Record<Config::kMode> record;
    const int at =
        strip * layout_.strip_record_bytes + (Config::kFineGroups ? find_record(step) : record_at_);
    if (has_records()) record.load(memory_ + at, schedule_.problem.weight.format);
    return record;
  }

  const Schedule& schedule_;
  const StageLayout& layout_;
  int panel_at_, records_at_, scales_at_, slice_steps_, record_at_;
  int rows_at_[Codes::kPlanes];
  const uint8_t* memory_ = nullptr;
  int first_step_ = 0;
};

}  // namespace mixgemm
