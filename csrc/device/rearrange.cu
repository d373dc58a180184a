#include "arch/launch.h"
#include "core/integer.h"
#include "device/rearrange.h"
#include "kernel/encode_weight.cuh"
#include "kernel/pack_codes.cuh"
#include "kernel/pack_scales.cuh"
#include "kernel/prepare_activations.cuh"
#include "kernel/strided_copy.cuh"
#include "kernel/survey_tables.cuh"

namespace mixgemm {
namespace {

// A strip's slots fill whole blocks, so the kernels that take a warp per slot need no bound.
static_assert(kStripChannels * kElementLanes % kElementThreads == 0);

template <auto Kernel, class Params>
void launch_threads(int64_t threads, const Params& params, arch::Stream stream) {
  const auto blocks = static_cast<unsigned>(ceil_div(threads, kElementThreads));
  arch::launch<Kernel>({.grid = {blocks}, .threads = kElementThreads, .stream = stream}, params);
}

template <auto Codes, auto Scales>
void convert_weight(const WeightConversion& conversion, arch::Stream stream) {
  const PackedWeight& weight = conversion.weight;
  launch_threads<Codes>(CodeSite::count(weight), conversion, stream);
  launch_threads<Scales>(ChannelSlot::count(weight) * kElementLanes, conversion, stream);
}

void narrow_rows(const Preparation& preparation, arch::Stream stream) {
  arch::launch<narrow_rows_kernel>({.grid = {static_cast<unsigned>(preparation.m)},
                                    .threads = kElementThreads,
                                    .shared_bytes = kNarrowSharedBytes,
                                    .stream = stream,
                                    .pdl = true},
                                   preparation);
}

void gather_staged_rows(const Preparation& preparation, arch::Stream stream) {
  constexpr int kEnoughBlocks = 384;
  constexpr int kMaxDecodeRows = 32;  // Only that family reads x through L1.
  // Under PDL, blocks crowd onto the few SMs that the previous product leaves free.
  constexpr int kMaxEarlyValues = 1 << 21;
  const int batches = ceil_div(preparation.width / 2, kGatherRowThreads * kGatherRowBatch);
  const int parts = min(batches, max(kEnoughBlocks / preparation.m, 1));
  arch::launch<gather_rows_kernel>(
      {.grid = {static_cast<unsigned>(preparation.m), static_cast<unsigned>(parts)},
       .threads = kGatherRowThreads,
       .shared_bytes = 2 * preparation.k,
       .stream = stream,
       .pdl = int64_t{preparation.m} * preparation.k <= kMaxEarlyValues,
       .prefers_l1 = preparation.m <= kMaxDecodeRows},
      preparation);
}

}  // namespace

void survey_tables(const TableSurvey& survey, arch::Stream stream) {
  arch::fill(survey.findings, 0, sizeof(TableFindings), stream);
  launch_threads<survey_tables_kernel>(int64_t{survey.n} * survey.groups, survey, stream);
}

void pack_weight(const WeightConversion& conversion, arch::Stream stream) {
  convert_weight<pack_codes_kernel, pack_scales_kernel>(conversion, stream);
  if (const PackedWeight& weight = conversion.weight; weight.format.kind == RecordKind::kTwoLevel)
    launch_threads<pack_sub_scales_kernel>(sub_group_count(weight), conversion, stream);
}

void unpack_weight(const WeightConversion& conversion, arch::Stream stream) {
  convert_weight<unpack_codes_kernel, unpack_scales_kernel>(conversion, stream);
}

void find_weight_ranges(const WeightEncoding& encoding, arch::Stream stream) {
  const int64_t groups = int64_t{encoding.n} * encoding.groups();
  launch_threads<find_ranges_kernel>(groups * kElementLanes, encoding, stream);
}

void encode_weight(const WeightEncoding& encoding, arch::Stream stream) {
  const int64_t steps = int64_t{encoding.n} * ceil_div(encoding.k, kStepDepth);
  launch_threads<encode_kernel>(steps, encoding, stream);
}

void prepare_activations(const Preparation& preparation, arch::Stream stream) {
  constexpr int kMinStagedValues = 1 << 15;  // under that, one trip to L2 is quicker
  constexpr int kMaxStagedColumns = 49152;   // 96 KB, which every supported GPU has
  constexpr int kPairThreads = 128, kMaxPairRows = 256;

  if (size_of(preparation.x.type) > 2) return narrow_rows(preparation, stream);
  if (preparation.columns && int64_t{preparation.m} * preparation.k >= kMinStagedValues &&
      preparation.k <= kMaxStagedColumns && preparation.k % 8 == 0 && has_vectors(preparation.x, 8))
    return gather_staged_rows(preparation, stream);
  const arch::Grid grid{static_cast<unsigned>(ceil_div(preparation.width / 2, kPairThreads)),
                        static_cast<unsigned>(min(preparation.m, kMaxPairRows))};
  arch::launch<gather_pairs_kernel>(
      {.grid = grid, .threads = kPairThreads, .stream = stream, .pdl = true}, preparation);
}

void copy_strided(const StridedCopy& copy, arch::Stream stream) {
  if (copy.elements() > 0) launch_threads<strided_copy_kernel>(copy.elements(), copy, stream);
}

bool runs_hopper_code() { return arch::kernel<strided_copy_kernel>().has_hopper_code(); }

}  // namespace mixgemm
