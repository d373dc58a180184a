// The RMSNorm that the vLLM plug-in puts between products. It takes bare pointers, to be quick.
#include "device/rms_norm.h"

#include "bindings/module.h"

namespace mixgemm::bindings {
namespace {

void launch(uintptr_t x, uintptr_t residual, uintptr_t gains, uintptr_t normed, uintptr_t total,
            int rows, int width, float epsilon, const std::string& dtype, int device,
            uintptr_t stream) {
  const DeviceGuard guard(device);
  add_rms_norm({as_pointer<Word4>(x), as_pointer<Word4>(residual), as_pointer<Word4>(gains),
                as_pointer<Word4>(normed), as_pointer<Word4>(total), width / 8, epsilon},
               scalar_named(dtype), rows, as_stream(stream));
}

const Registration registration([](py::module_& module) {
  module.def("add_rms_norm", launch, WithoutGil());
  module.attr("max_rms_norm_width") = 8 * AddRmsNorm::kVectorsPerThread * AddRmsNorm::kMaxThreads;
});

}  // namespace
}  // namespace mixgemm::bindings
