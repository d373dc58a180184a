#include "device/tensor_maps.h"

namespace mixgemm {
namespace {

// `describe` makes the map for a box of that many tokens or strips.
template <class Describe>
void describe_tiles(TileMaps& maps, int size, int tile, Describe describe) {
  if (size >= tile) maps.whole = describe(tile);
  if (size % tile) maps.ragged = describe(size % tile);
}

// An array of words with these three axes, for each expert if the product is grouped.
arch::TensorMap describe_weights(const Grouping& grouping, const void* data, arch::TensorAxis words,
                                 arch::TensorAxis rows, arch::TensorAxis strips) {
  if (!grouping.present()) return arch::make_tensor_map(data, 4, {words, rows, strips});
  return arch::make_tensor_map(data, 4,
                               {words, rows, strips, {grouping.experts, grouping.expert_bytes, 1}});
}

}  // namespace

void describe_inputs(WgmmaParams& params, const Tile& tile) {
  const int m = params.schedule.problem.m;
  const Activations& x = params.schedule.problem.x;
  const PackedWeight& weight = params.schedule.problem.weight;
  const int tokens = tile.threadblock.m, strips = params.schedule.block_strips;
  const int element = size_of(x.type), columns = element == 1 ? weight.k : x.k;
  const Grouping& grouping = params.schedule.grouping;
  const auto describe_x = [&](int box) {
    return arch::make_tensor_map(
        x.data, element,
        {{columns, 0, kPanelBytes / element}, {m, (m == 1 ? columns : x.stride) * element, box}},
        kPanelBytes);
  };
  if (grouping.present())
    params.maps.x = {describe_x(tokens), describe_x(kTokenStep)};
  else
    describe_tiles(params.maps.x, m, tokens, describe_x);
  const int row = code_row_bytes(weight.bits);
  describe_tiles(params.maps.codes, weight.strips(), strips, [&](int box) {
    return describe_weights(
        grouping, weight.codes, {row / 4, 0, row / 4},
        {weight.strip_code_bytes() / row, row, params.layout.strip_code_bytes / row},
        {weight.strips(), weight.strip_code_bytes(), box});
  });
  if (const int record = params.schedule.record_bytes)
    describe_tiles(params.maps.records, weight.strips(), strips, [&](int box) {
      return describe_weights(grouping, weight.records, {record / 4, 0, record / 4},
                              {weight.groups(), record, params.layout.groups},
                              {weight.strips(), weight.strip_record_bytes(), box});
    });
  if (x.block_scales)
    params.maps.block_scales = arch::make_tensor_map(
        x.block_scales, 4,
        {{m, 0, tokens},
         {weight.chunks(), int64_t{4} * block_scale_stride(m), params.schedule.slices}});
}

void describe_output(WgmmaParams& params, const Tile& tile) {
  const Problem& problem = params.schedule.problem;
  const int pairs = params.schedule.pairs, box_pairs = tile.warp.n / 2;
  const int halves = problem.epilogue.gated ? 1 : 2, tokens = tile.warp.m;
  const int64_t row_bytes = 2 * problem.epilogue.out_stride;
  const arch::TensorAxis along_pairs{pairs, 0, box_pairs},
      along_halves{halves, int64_t{2} * pairs, halves};
  if (!params.schedule.grouping.present()) {
    params.out = arch::make_tensor_map(problem.epilogue.out, 2,
                                       {along_pairs, {problem.m, row_bytes, tokens}, along_halves},
                                       2 * box_pairs);
    return;
  }
  // An expert's rows end where only the GPU knows, and TMA clips a box only at the end of an axis.
  // So the map has a window of one tile's rows before each row that a tile could end at.
  const int64_t ends = int64_t{problem.m} + 1;
  const uintptr_t first_window =
      reinterpret_cast<uintptr_t>(problem.epilogue.out) - tokens * row_bytes;
  params.out = arch::make_tensor_map(
      reinterpret_cast<void*>(first_window), 2,
      {along_pairs, {tokens, row_bytes, tokens}, along_halves, {ends, row_bytes, 1}},
      2 * box_pairs);
}

}  // namespace mixgemm
