// Planned `grouped_linear` and `moe` calls. Their launches take plain integers, as `linear`'s does,
// and give false without launching if the plan was made under another architecture limit.
#include "bindings/epilogue.h"
#include "bindings/input.h"
#include "device/grouped_linear.h"
#include "device/moe.h"

namespace mixgemm::bindings {
namespace {

constexpr auto kRoutingNames =
    std::to_array<std::string_view>({"dense", "sorted", "unsorted", "summing"});

template <class Call>
struct Planned {
  Call call;
  int device;
  int architecture_limit = arch::architecture_limit;

  bool launch(const Call& addressed, uintptr_t scratch, uintptr_t stream) const {
    if (architecture_limit != arch::architecture_limit) return false;
    const DeviceGuard guard(device);
    addressed.launch(scratch, as_stream(stream));
    return true;
  }
};

const Name kNoActivation;

void address(Experts& experts, uintptr_t data, uintptr_t bias) {
  experts.data = as_pointer<uint8_t>(data), experts.bias.data = as_pointer(bias);
}

void address(Epilogue& epilogue, uintptr_t residual, uintptr_t out) {
  epilogue.residual = as_pointer(residual), epilogue.out = as_pointer(out);
}

Planned<GroupedLinear> plan_grouped(const Experts& experts, int m, const View& x,
                                    const std::string& input, const View& ends,
                                    const Name& activation, bool gated,
                                    const std::optional<View>& residual, const View& out) {
  return {{experts,
           {matrix_of(x), m, coding_of(input, false)},
           matrix_of(ends),
           epilogue_of(out, residual, activation, gated)},
          std::get<4>(x)};
}

bool launch_grouped(const Planned<GroupedLinear>& plan, uintptr_t experts, uintptr_t x,
                    uintptr_t x_scales, uintptr_t ends, uintptr_t bias, uintptr_t residual,
                    uintptr_t out, uintptr_t scratch, uintptr_t stream) {
  GroupedLinear call = plan.call;
  address(call.experts, experts, bias);
  address(call.epilogue, residual, out);
  call.input.x.data = as_pointer(x), call.input.scales = as_pointer<float>(x_scales);
  call.ends.data = as_pointer(ends);
  return plan.launch(call, scratch, stream);
}

ExpertIds ids_of(const View& view, int experts) {
  const auto& [pointer, shape, strides, dtype, device] = view;
  const int bytes = dtype == "int64" ? 8 : 4;
  return {.row_stride = strides.at(0) / bytes,
          .column_stride = strides.at(1) / bytes,
          .top_k = max<int>(shape.at(1), 1),
          .experts = experts,
          .wide = bytes == 8};
}

Planned<Moe> plan_moe(const std::string& routing, const Experts& gate_up, const Experts& down,
                      int m, int pass_tokens, const View& x, const std::string& input,
                      const View& ids, const View& weights, const Name& activation,
                      const std::optional<View>& residual, const View& out) {
  return {{.routing = parse_name<Routing>(routing, kRoutingNames),
           .gate_up = gate_up,
           .down = down,
           .tokens = m,
           .top_k = static_cast<int>(std::get<1>(ids).at(1)),
           .pass_tokens = pass_tokens,
           .x = matrix_of(x),
           .coding = coding_of(input, false),
           .ids = ids_of(ids, gate_up.count),
           .weights = matrix_of(weights),
           .activation = parse_name<ActivationFunction>(activation, kActivationNames),
           .epilogue = epilogue_of(out, residual, kNoActivation, false)},
          std::get<4>(x)};
}

bool launch_moe(const Planned<Moe>& plan, uintptr_t gate_up, uintptr_t down, uintptr_t x,
                uintptr_t ids, uintptr_t weights, uintptr_t gate_up_bias, uintptr_t down_bias,
                uintptr_t residual, uintptr_t out, uintptr_t scratch, uintptr_t stream) {
  Moe call = plan.call;
  address(call.gate_up, gate_up, gate_up_bias);
  address(call.down, down, down_bias);
  address(call.epilogue, residual, out);
  call.x.data = as_pointer(x), call.ids.data = as_pointer(ids);
  call.weights.data = as_pointer(weights);
  return plan.launch(call, scratch, stream);
}

template <class Call>
py::class_<Planned<Call>> define_plan(py::module_& module, const char* name) {
  return py::class_<Planned<Call>>(module, name)
      .def_property_readonly("scratch_bytes",
                             [](const Planned<Call>& self) { return self.call.scratch_bytes(); });
}

const Registration registration([](py::module_& module) {
  py::class_<Experts>(module, "Experts")
      .def(py::init([](const WeightStorage& storage, int count, int k, int64_t stride,
                       const std::optional<View>& bias, const Gemm& gemm, bool widens) {
        return Experts{storage, count, k, stride, nullptr, matrix_of(bias), gemm, widens};
      }));
  define_plan<GroupedLinear>(module, "GroupedLinear")
      .def(py::init(&plan_grouped))
      .def("launch", launch_grouped, WithoutGil());
  define_plan<Moe>(module, "Moe").def(py::init(&plan_moe)).def("launch", launch_moe, WithoutGil());
});

}  // namespace
}  // namespace mixgemm::bindings
