// A whole `grouped_linear` call.
#pragma once

#include "device/expert_product.h"

namespace mixgemm {

struct GroupedLinear {
  Experts experts;
  ExpertInput input;
  Matrix ends;        // int32 [1][experts]
  Epilogue epilogue;  // without the bias

  // Of the addresses, it depends only on x's alignment.
  size_t scratch_bytes() const;

  // On the current device. Neither synchronizes nor allocates.
  void launch(uintptr_t scratch, arch::Stream stream) const;
};

}  // namespace mixgemm
