#include "device/grouped_linear.h"

#include "device/routing.h"

namespace mixgemm {
namespace {

struct Steps {
  SplitByEnds split;
  ExpertProduct product;
};

Steps lay_out(const GroupedLinear& call, Scratch& scratch) {
  const auto& [experts, input, ends, epilogue] = call;
  const int n = experts.storage.shape.n;
  const TileTable table = take_table(scratch, experts, input.m, input.coding);
  int32_t* row_experts = experts.storage.gathered ? scratch.take<int32_t>(input.m) : nullptr;
  return {{ends, experts.count, input.m, epilogue.gated ? n / 2 : n, epilogue, table, row_experts},
          {experts,
           input,
           epilogue,
           {.routing = Routing::kSorted, .table = table},
           row_experts,
           scratch}};
}

}  // namespace

size_t GroupedLinear::scratch_bytes() const {
  Scratch scratch(0);
  lay_out(*this, scratch);
  return scratch.bytes();
}

void GroupedLinear::launch(uintptr_t base, arch::Stream stream) const {
  Scratch scratch(base);
  const Steps steps = lay_out(*this, scratch);
  split_by_ends(steps.split, stream);
  steps.product.launch(stream);
}

}  // namespace mixgemm
