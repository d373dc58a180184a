#include "device/expert_product.h"

#include "device/routing.h"
#include "threadblock/wgmma_params.h"

namespace mixgemm {
namespace {

Linear plan(const Experts& experts, const ExpertInput& input, const Matrix& x, Epilogue epilogue,
            Grouping grouping) {
  WeightStorage weight = experts.storage;
  const int k = weight.gathered ? weight.shape.k : experts.k;
  weight.gathered = false;  // x is in the right order by now.
  InputCoding coding = input.coding;
  coding.widened = experts.widens;
  epilogue.bias_type = experts.bias.type;
  grouping.experts = experts.count;
  grouping.expert_bytes = experts.stride;
  grouping.bias_stride = experts.bias.row_stride;
  return Linear({weight, input.m, k, x, coding, false, epilogue}, experts.gemm.grouped(grouping));
}

}  // namespace

TileTable take_table(Scratch& scratch, const Experts& experts, int m, InputCoding coding,
                     bool gathers) {
  const Tile& tile = experts.gemm.tile();
  const int rows = tile.threadblock.m;
  const int alignment =
      row_alignment(coding.quantization == Quantization::kBlock && !experts.widens && !gathers);
  const int capacity = TileTable::capacity_for(m, experts.count, rows, alignment);
  return {.tiles = scratch.take<RowTile>(capacity),
          .count = scratch.take<int>(1),
          .capacity = capacity,
          .tile_rows = rows,
          .step = tile.family == Family::kWgmma ? kTokenStep : rows,
          .alignment = alignment};
}

ExpertProduct::ExpertProduct(const Experts& experts, const ExpertInput& input, Epilogue epilogue,
                             Grouping grouping, const int32_t* row_experts, Scratch& scratch)
    : experts_(experts),
      input_(input),
      row_experts_(row_experts),
      x_(experts.storage.gathered
             ? scratch.take_matrix(input.m, experts.storage.shape.k, input.x.type)
             : input.x),
      linear_(plan(experts, input, x_, epilogue, grouping)),
      scratch_(scratch.take<uint8_t>(linear_.scratch_bytes())) {}

void ExpertProduct::launch(arch::Stream stream) const {
  const WeightStorage& storage = experts_.storage;
  if (storage.gathered)
    permute_columns({input_.x, x_.data, input_.m, storage.shape.k, row_experts_,
                     storage.columns(experts_.data), experts_.stride},
                    stream);
  const Epilogue& epilogue = linear_.form().epilogue;
  linear_.launch({experts_.data, x_.data, input_.scales, experts_.bias.data, epilogue.residual,
                  epilogue.out, scratch_},
                 stream);
}

}  // namespace mixgemm
