// The options that every product takes from Python.
#pragma once

#include "bindings/module.h"
#include "core/problem.h"

namespace mixgemm::bindings {

inline constexpr auto kActivationNames =
    std::to_array<std::string_view>({"", "silu", "gelu", "gelu_tanh", "swiglu_oai"});

// Without its addresses and its bias.
inline Epilogue epilogue_of(const View& out, const std::optional<View>& residual,
                            const Name& activation, bool gated) {
  const Matrix results = matrix_of(out), addends = matrix_of(residual);
  return {.out = nullptr,
          .out_stride = results.row_stride,
          .residual_stride = addends.row_stride,
          .out_type = results.type,
          .residual_type = addends.type,
          .activation = parse_name<ActivationFunction>(activation, kActivationNames),
          .gated = gated};
}

}  // namespace mixgemm::bindings
