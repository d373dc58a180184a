// GEMM kernels, prebuilt or loaded, and binding one to a tile.
#include "arch/library.h"
#include "bindings/module.h"
#include "device/gemm.h"
#include "device/prebuilt.h"

namespace mixgemm::bindings {
namespace {

constexpr auto kFamilyNames = std::to_array<std::string_view>({"decode", "mma", "wgmma", "dp4a"});

Shape shape_of(py::handle extents) {
  const auto [m, n, k] = extents.cast<std::array<int, 3>>();
  return {m, n, k};
}

Family family_of(py::handle tile) {
  return parse_name<Family>(tile.attr("family").cast<std::string>(), kFamilyNames);
}

Tile tile_of(py::handle tile) {
  return {family_of(tile), shape_of(tile.attr("threadblock")), shape_of(tile.attr("warp")),
          tile.attr("stages").cast<int>(), tile.attr("split_k").cast<int>()};
}

Spec spec_of(py::handle spec) {
  return {family_of(spec),
          shape_of(spec.attr("threadblock")),
          shape_of(spec.attr("warp")),
          spec.attr("stages").cast<int>(),
          spec.attr("max_warps").cast<int>(),
          spec.attr("registers").cast<int>()};
}

py::dict prebuilt_by_name() {
  py::dict kernels;
  for (const PrebuiltKernel& prebuilt : prebuilt_kernels())
    kernels[prebuilt.name] = py::cast(prebuilt.kernel, py::return_value_policy::reference);
  return kernels;
}

const arch::Kernel& load(const std::string& machine_code, const std::string& name, int device) {
  const DeviceGuard guard(device);
  return arch::load_kernel(machine_code, name.c_str());
}

const Registration registration([](py::module_& module) {
  py::class_<arch::Kernel>(module, "Kernel");
  py::class_<Gemm>(module, "Gemm")
      .def(py::init([](const arch::Kernel* kernel, py::handle spec, py::handle tile, bool hopper) {
        return Gemm(kernel, spec_of(spec), tile_of(tile), hopper);
      }));
  module.def("prebuilt_kernels", prebuilt_by_name);
  module.def("load_kernel", load, py::return_value_policy::reference, WithoutGil());
});

}  // namespace
}  // namespace mixgemm::bindings
