#include "device/expert_product.h"

#include "device/routing.h"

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

TileTable take_table(Scratch& scratch, const Experts& experts, int m, InputCoding coding) {
  const int rows = experts.gemm.tile().threadblock.m;
  const int alignment =
      row_alignment(coding.quantization == Quantization::kBlock && !experts.widens);
  const int capacity = TileTable::capacity_for(m, experts.count, rows, alignment);
  return {scratch.take<RowTile>(capacity), scratch.take<int>(1), capacity, rows, alignment};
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
