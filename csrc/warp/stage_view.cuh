// A warp's view of a pipeline stage. Its offsets within a stage are worked out once, because the
// tensor cores idle while a warp computes addresses.
#pragma once

#include "core/schedule.h"
#include "core/stage.h"
#include "warp/atom_codes.cuh"
#include "warp/dequantizer.cuh"

namespace mixgemm {

template <class Config>
class WarpStage {
  using Codes = AtomCodes<Config::kBits>;
  using Scales = typename Config::Scales;
  using Round = QuadRound<Config>;
  static constexpr int kSliceAtoms = Config::kWarpDepth / kAtomDepth;
  static constexpr int kSliceBytes = Config::kWarpDepth * sizeof(typename Config::Element);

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
    for (int i = 0; i < Codes::kLoads; ++i)
      rows_at_[i] = in_register(codes_at + Codes::row_offset(i));
    if constexpr (kOneRecordPerStage) record_at_ = in_uniform_register(find_record(0));
    if constexpr (kOwnRecordStays) record_at_ = in_register(find_record(Round::own_step()));
  }

  // To the stage at `memory`, which starts at this step of K.
  __device__ void move(const uint8_t* memory, int first_step) {
    memory_ = memory;
    first_step_ = first_step;
    if constexpr (kOneRecordPerStage && Config::kBlockDepth >= kChunkDepth) {
      if (layout_.records_drift) [[unlikely]]
        record_at_ = find_record(0);
    }
  }

  // At the warp's first token.
  __device__ const uint8_t* panel() const { return memory_ + panel_at_; }

  // The block scales of this lane's two tokens in an MMA tile, or ones.
  __device__ Float2 token_scales(int tile) const {
    if constexpr (!Config::Input::kBlockScales) return {1, 1};
    return reinterpret_cast<const Float2*>(memory_ + scales_at_)[4 * tile + lane_in_quad()];
  }

  template <int Strips>
  __device__ void load_codes(Codes (&into)[Strips], int atom) const {
#pragma unroll
    for (int s = 0; s < Strips; ++s)
      into[s] = Codes::by_steps(
          memory_ + s * layout_.strip_code_bytes + atom * atom_bytes(Config::kBits), rows_at_);
  }

  __device__ typename Scales::Record record(int strip, int step) const {
    return record_at(kOneRecordPerStage ? record_at_ : find_record(step), strip, step);
  }

  // Every chunk starts one, for this purpose.
  __device__ bool may_start_group(int step) const {
    constexpr int kGroupSteps = Scales::kMinGroupDepth / kStepDepth;
    if constexpr (kOneRecordPerStage || Scales::kGroupsDivideAtoms || Scales::kHasSubGroups)
      return step % kGroupSteps == 0;
    return step % kChunkSteps == 0 ||
           schedule_.group_steps.remainder(first_step_ + slice_steps_ + step) == 0;
  }

  // Gives each strip's dequantizer or scaler the group of this step.
  template <class Unpacker, int Strips>
  __device__ void enter_step(int step, Unpacker (&unpackers)[Strips]) const {
    const RecordFormat& format = schedule_.problem.weight.format;
    if constexpr (Config::kGroupScales) {
#pragma unroll
      for (int s = 0; s < Strips; ++s) {
        if constexpr (kSharesTerms) {
          if (step % Round::kSteps == 0) unpackers[s].start_round(own_record(s, step), format);
          if (step % Round::kGroupSteps == 0) unpackers[s].enter_step(step);
        } else if (may_start_group(step)) {
          if constexpr (Config::Input::kQuantized)
            unpackers[s].set_group(record(s, step), format);
          else
            unpackers[s].set_terms(unpackers[s].terms_of(record(s, step), format));
        }
      }
    }
  }

 private:
  static constexpr bool kOneRecordPerStage =
      Config::kGroupScales && (!Config::kFineGroups || Scales::kHasSubGroups);
  static constexpr bool kSharesTerms = Config::kFineGroups && !Config::Input::kQuantized;
  static constexpr bool kOwnRecordStays = kSharesTerms && Scales::kGroupsDivideAtoms;

  __device__ int find_record(int step) const {
    const int first = Scales::kGroupsDivideAtoms ? 0 : first_step_;  // Then all stages are alike.
    const int group =
        schedule_.group_of_step(first + slice_steps_ + step) - schedule_.group_of_step(first);
    return records_at_ + group * schedule_.record_bytes;
  }

  // This lane's, in the round that starts at `step`. Only groups of one step have a second round.
  __device__ typename Scales::Record own_record(int strip, int step) const {
    if constexpr (!kOwnRecordStays) return record(strip, step + Round::own_step());
    return record_at(record_at_ + step * Scales::kMaxRecordBytes, strip, step + Round::own_step());
  }

  __device__ typename Scales::Record record_at(int at, int strip, int step) const {
    typename Scales::Record record;
    record.load(memory_ + strip * layout_.strip_record_bytes + at, schedule_.problem.weight.format,
                first_step_ + slice_steps_ + step);
    return record;
  }

  const Schedule& schedule_;
  const StageLayout& layout_;
  int panel_at_, records_at_, scales_at_, slice_steps_, record_at_;
  int rows_at_[Codes::kLoads];
  const uint8_t* memory_ = nullptr;
  int first_step_ = 0;
};

}  // namespace mixgemm
