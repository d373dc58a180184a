// A warp's weights, read from global memory straight into registers, a chunk at a time.
#pragma once

#include "core/schedule.h"
#include "warp/atom_codes.cuh"
#include "warp/dequantizer.cuh"

namespace mixgemm {

template <class Config>
inline constexpr int kWarpStrips = Config::kWarpChannels / kStripChannels;

template <class Config>
struct WeightChunk {
  // With fine groups the lanes of a quad hold different records: one each for every round of 16-bit
  // input, and otherwise that of their own step in every atom.
  static constexpr int kLaneSteps = !Config::kFineGroups        ? 0
                                    : Config::Input::kQuantized ? 1
                                                                : QuadRound<Config>::kGroupSteps;
  static constexpr int kRecords = kLaneSteps == 1 ? kChunkAtoms : 1;

  AtomCodes<Config::kBits> codes[kWarpStrips<Config>][kChunkAtoms];
  typename Config::Scales::Record records[kWarpStrips<Config>][kRecords];
};

template <class Config>
class WeightStream {
  using Codes = AtomCodes<Config::kBits>;
  static constexpr int kStrips = kWarpStrips<Config>;
  // Then the way from a lane's record to its next is the same for the whole warp.
  static constexpr bool kEvenGroups =
      Config::Scales::kGroupsDivideAtoms || Config::Scales::kHasSubGroups;

 public:
  __device__ WeightStream(const Schedule& schedule, int first_strip, int expert)
      : schedule_(schedule) {
    const int64_t offset = schedule.expert_offset(expert);
#pragma unroll
    for (int s = 0; s < kStrips; ++s) {
      // A warp past the last strip reads that strip again, and its results are dropped.
      const uint32_t strip = min(first_strip + s, schedule.strips - 1);
      codes_[s] =
          schedule.codes + offset + strip * schedule.strip_code_bytes + Codes::lane_offset();
      records_[s] = schedule.records + offset + strip * schedule.strip_record_bytes;
      if constexpr (kEvenGroups)
        records_[s] += schedule.group_of_step(own_step()) * schedule.record_bytes;
    }
  }

  __device__ void load(WeightChunk<Config>& into, uint32_t chunk) const {
#pragma unroll
    for (int s = 0; s < kStrips; ++s) {
      const uint8_t* codes = codes_[s] + uint64_t{chunk} * chunk_bytes(Config::kBits);
#pragma unroll
      for (int a = 0; a < kChunkAtoms; ++a)
        into.codes[s][a] = Codes::by_units(codes + a * atom_bytes(Config::kBits));
    }
    if constexpr (Config::kGroupScales) load_records(into, chunk);
  }

 private:
  __device__ static int own_step() { return lane_in_quad() * WeightChunk<Config>::kLaneSteps; }

  __device__ void load_records(WeightChunk<Config>& into, uint32_t chunk) const {
#pragma unroll
    for (int a = 0; a < WeightChunk<Config>::kRecords; ++a) {
      const int first = chunk * kChunkSteps + a * kAtomSteps, step = first + own_step();
      const uint32_t group = schedule_.group_of_step(kEvenGroups ? first : step);
#pragma unroll
      for (int s = 0; s < kStrips; ++s)
        into.records[s][a].load(records_[s] + group * schedule_.record_bytes,
                                schedule_.problem.weight.format, step);
    }
  }

  const Schedule& schedule_;
  const uint8_t* codes_[kStrips];
  const uint8_t* records_[kStrips];
};

}  // namespace mixgemm
