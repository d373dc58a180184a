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
    params.maps.x = {describe_x(tokens), describe_x(token_step(tokens))};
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
  const int halves = problem.epilogue.gated ? 1 : 2;
  params.out = arch::make_tensor_map(problem.epilogue.out, 2,
                                     {{pairs, 0, box_pairs},
                                      {problem.m, 2 * problem.epilogue.out_stride, tile.warp.m},
                                      {halves, int64_t{2} * pairs, halves}},
                                     2 * box_pairs);
}

}  // namespace mixgemm
