// The product, and the list of its compiled kernels.
#include "device/linear.h"

#include "arch/launch.h"
#include "bindings/module.h"

namespace mixgemm::bindings {
namespace {

using namespace py::literals;

constexpr auto kFamilyNames = std::to_array<std::string_view>({"decode", "mma", "wgmma", "dp4a"});
constexpr auto kInputNames =
    std::to_array<std::string_view>({"float", "int8_row", "int8_block128"});
constexpr auto kActivationNames =
    std::to_array<std::string_view>({"", "silu", "gelu", "gelu_tanh"});

Shape shape_of(py::handle extents) {
  const auto [m, n, k] = extents.cast<std::array<int, 3>>();
  return {m, n, k};
}

py::tuple tuple_of(Shape shape) { return py::make_tuple(shape.m, shape.n, shape.k); }

Tile tile_of(py::handle tile) {
  return {parse_name<Family>(tile.attr("family").cast<std::string>(), kFamilyNames),
          shape_of(tile.attr("threadblock")), shape_of(tile.attr("warp")),
          tile.attr("stages").cast<int>(), tile.attr("split_k").cast<int>()};
}

struct DeviceLinear {
  Linear linear;
  int device;
  int architecture_limit = arch::architecture_limit;

  // Plain integers, since each argument's conversion is paid on every eager call. Gives false,
  // launching nothing, if the plan was made under another limit and so for other scratch.
  bool launch(uintptr_t weight, uintptr_t x, uintptr_t x_scales, uintptr_t bias, uintptr_t residual,
              uintptr_t out, uintptr_t scratch, uintptr_t stream) const {
    if (architecture_limit != arch::architecture_limit) return false;
    const DeviceGuard guard(device);
    linear.launch(
        {as_pointer<uint8_t>(weight), as_pointer(x), as_pointer<float>(x_scales), as_pointer(bias),
         as_pointer(residual), as_pointer(out), as_pointer<uint8_t>(scratch)},
        as_stream(stream));
    return true;
  }
};

DeviceLinear plan_linear(const WeightStorage& weight, py::handle tile, const View& x, int k,
                         const std::string& input, bool may_fuse_quantizer,
                         const std::optional<View>& bias, const Name& activation, bool gated,
                         const std::optional<View>& residual, const View& out) {
  const auto& [pointer, shape, strides, dtype, device] = x;
  const Matrix results = matrix_of(out), addends = matrix_of(residual);
  const Epilogue epilogue{
      .out = nullptr,
      .out_stride = results.row_stride,
      .residual_stride = addends.row_stride,
      .out_type = results.type,
      .bias_type = matrix_of(bias).type,
      .residual_type = addends.type,
      .activation = parse_name<ActivationFunction>(activation, kActivationNames),
      .gated = gated};
  const LinearForm form{.weight = weight,
                        .m = static_cast<int>(shape.at(0)),
                        .k = k,
                        .x = matrix_of(x),
                        .quantization = parse_name<Quantization>(input, kInputNames),
                        .may_fuse_quantizer = may_fuse_quantizer,
                        .epilogue = epilogue};
  const DeviceGuard guard(device);
  return {Linear(form, tile_of(tile)), device};
}

py::list list_kernels() {
  py::list kernels;
  for (const GemmKernel& kernel : gemm_kernels())
    kernels.append(py::dict(
        "family"_a = kFamilyNames[static_cast<int>(kernel.tile.family)],
        "threadblock"_a = tuple_of(kernel.tile.threadblock), "warp"_a = tuple_of(kernel.tile.warp),
        "stages"_a = kernel.tile.stages, "input"_a = kScalarNames[static_cast<int>(kernel.input)],
        "bits"_a = kernel.bits, "mode"_a = kScaleModeNames[static_cast<int>(kernel.mode)],
        "max_warps"_a = kernel.max_warps));
  return kernels;
}

const Registration registration([](py::module_& module) {
  py::class_<DeviceLinear>(module, "Linear")
      .def(py::init(&plan_linear), "weight"_a, "tile"_a, "x"_a, "k"_a, "input"_a,
           "may_fuse_quantizer"_a, "bias"_a, "activation"_a, "gated"_a, "residual"_a, "out"_a)
      .def_property_readonly("scratch_bytes",
                             [](const DeviceLinear& self) { return self.linear.scratch_bytes(); })
      .def_property_readonly("shared_bytes",
                             [](const DeviceLinear& self) {
                               const DeviceGuard guard(self.device);
                               return self.linear.shared_bytes();
                             })
      .def("launch", &DeviceLinear::launch, WithoutGil());
  module.def("gemm_kernels", list_kernels);
});

}  // namespace
}  // namespace mixgemm::bindings
