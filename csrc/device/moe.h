// A whole `moe` call. The routing of its second product decides which kernels run:
//
//   summing    gate and up, then down with the weighted sum
//   unsorted   gate and up, down, the weighted sum
//   sorted     sorting the ids, scattering x, and then the same three
#pragma once

#include "device/expert_product.h"

namespace mixgemm {

struct Moe {
  Routing routing;
  Experts gate_up, down;
  int tokens, top_k;
  int pass_tokens;  // More tokens than this go in several passes, which bounds the scratch.
  Matrix x;         // with contiguous rows
  InputCoding coding;
  ExpertIds ids;
  Matrix weights;
  ActivationFunction activation;
  Epilogue epilogue;  // the output and the residual

  // Of the addresses, it depends only on x's alignment.
  size_t scratch_bytes() const;

  // On the current device. Neither synchronizes nor allocates.
  void launch(uintptr_t scratch, arch::Stream stream) const;
};

}  // namespace mixgemm
