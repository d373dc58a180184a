// A call's input as Python names it: "float", or a value of `quantize_input`.
#pragma once

#include "bindings/module.h"
#include "device/linear.h"

namespace mixgemm::bindings {

inline InputCoding coding_of(const std::string& input, bool widened) {
  constexpr auto kNames = std::to_array<std::string_view>(
      {"float", "int8_row", "int8_block128", "fp8_row", "fp8_block128"});
  constexpr InputCoding kCodings[] = {{},
                                      {Quantization::kRow, Scalar::kInt8},
                                      {Quantization::kBlock, Scalar::kInt8},
                                      {Quantization::kRow, Scalar::kE4m3},
                                      {Quantization::kBlock, Scalar::kE4m3}};
  InputCoding coding = kCodings[parse_name<int>(input, kNames)];
  coding.widened = widened;
  return coding;
}

}  // namespace mixgemm::bindings
