// Unpacking the codes of a checkpoint.
#include "bindings/module.h"
#include "device/checkpoint_codes.h"

namespace mixgemm::bindings {
namespace {

using namespace py::literals;

constexpr auto kOrderNames = std::to_array<std::string_view>({"rows", "columns", "awq"});

// Both views are dense matrices.
void unpack(const View& data, const View& codes, const Name& order, int bits, int bias,
            uintptr_t stream) {
  const auto& [pointer, shape, strides, dtype, device] = codes;
  const DeviceGuard guard(device);
  unpack_checkpoint_codes({.data = as_pointer<const uint8_t>(std::get<0>(data)),
                           .row_bytes = std::get<2>(data).at(0),
                           .order = parse_name<CodeOrder>(order, kOrderNames),
                           .bits = bits,
                           .bias = bias,
                           .n = shape.at(0),
                           .k = shape.at(1),
                           .codes = as_pointer<uint8_t>(pointer)},
                          as_stream(stream));
}

const Registration registration([](py::module_& module) {
  module.def("unpack_checkpoint_codes", &unpack, "data"_a, "codes"_a, "order"_a, "bits"_a, "bias"_a,
             "stream"_a, WithoutGil());
});

}  // namespace
}  // namespace mixgemm::bindings
