// A planned `linear` call.
#include "device/linear.h"

#include "arch/launch.h"
#include "bindings/epilogue.h"
#include "bindings/input.h"

namespace mixgemm::bindings {
namespace {

using namespace py::literals;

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

  // The same call on another number of rows.
  DeviceLinear resized(int m, const Gemm& gemm, bool fuses_quantizer) const {
    LinearForm form = linear.form();
    form.m = m, form.fuses_quantizer = fuses_quantizer;
    return {Linear(form, gemm), device, architecture_limit};
  }
};

DeviceLinear plan_linear(const WeightStorage& weight, const Gemm& gemm, const View& x, int k,
                         const std::string& input, bool fuses_quantizer,
                         const std::optional<View>& bias, const Name& activation, bool gated,
                         const std::optional<View>& residual, const View& out, bool widens) {
  const auto& [pointer, shape, strides, dtype, device] = x;
  Epilogue epilogue = epilogue_of(out, residual, activation, gated);
  epilogue.bias_type = matrix_of(bias).type;
  const LinearForm form{.weight = weight,
                        .m = static_cast<int>(shape.at(0)),
                        .k = k,
                        .x = matrix_of(x),
                        .coding = coding_of(input, widens),
                        .fuses_quantizer = fuses_quantizer,
                        .epilogue = epilogue};
  return {Linear(form, gemm), device};
}

const Registration registration([](py::module_& module) {
  py::class_<DeviceLinear>(module, "Linear")
      .def(py::init(&plan_linear), "weight"_a, "gemm"_a, "x"_a, "k"_a, "input"_a,
           "fuses_quantizer"_a, "bias"_a, "activation"_a, "gated"_a, "residual"_a, "out"_a,
           "widens"_a = false)
      .def_property_readonly("scratch_bytes",
                             [](const DeviceLinear& self) { return self.linear.scratch_bytes(); })
      .def_property_readonly("resources",
                             [](const DeviceLinear& self) {
                               const auto [threads, registers, shared_bytes] =
                                   self.linear.resources();
                               return py::make_tuple(threads, registers, shared_bytes);
                             })
      .def("resized", &DeviceLinear::resized)
      .def("launch", &DeviceLinear::launch, WithoutGil());
  module.def("kernels_can_read", [](const WeightStorage& weight, const View& x, int k) {
    return Linear::kernels_can_read(weight, matrix_of(x), k);
  });
});

}  // namespace
}  // namespace mixgemm::bindings
