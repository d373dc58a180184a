// Devices, memory and copies.
#include <cstdlib>
#include <memory>

#include "arch/graph.h"
#include "arch/launch.h"
#include "bindings/module.h"
#include "device/rearrange.h"

namespace mixgemm::bindings {
namespace {

using namespace py::literals;

class DeviceBuffer {
 public:
  DeviceBuffer(size_t bytes, int device) : memory_(nullptr, Release{device}) {
    const DeviceGuard guard(device);
    if (bytes > 0) memory_.reset(arch::allocate(bytes));
  }

  uintptr_t pointer() const { return reinterpret_cast<uintptr_t>(memory_.get()); }

 private:
  struct Release {
    int device;

    // Without the guard, freeing would create a context on the thread's current device.
    void operator()(void* pointer) const try {
      const DeviceGuard guard(device);
      arch::release_beside_capture(pointer);
    } catch (const std::exception&) {  // The context is gone, and its memory with it.
    }
  };

  std::unique_ptr<void, Release> memory_;
};

struct GraphWatch {
  std::weak_ptr<void> token;
};

std::optional<GraphWatch> watch_captured_graph(int device, uintptr_t stream) {
  const DeviceGuard guard(device);
  const std::shared_ptr<void> token = std::make_shared<char>();
  if (!arch::attach_to_captured_graph(as_stream(stream), token)) return std::nullopt;
  return GraphWatch{token};
}

// "arch" is the architecture whose features are usable, which on Hopper may be less than its own.
py::dict device_properties(int device) {
  arch::DeviceProperties p = arch::device_properties(device);
  const int capability = p.arch;
  if (p.arch == 90) {
    const DeviceGuard guard(device);
    if (!runs_hopper_code()) p.arch = 80;
  }
  return py::dict("name"_a = p.name, "arch"_a = p.arch, "capability"_a = capability,
                  "sms"_a = p.sms, "shared_bytes_per_block"_a = p.shared_bytes_per_block,
                  "shared_bytes_per_sm"_a = p.shared_bytes_per_sm,
                  "threads_per_sm"_a = p.threads_per_sm, "l2_bytes"_a = p.l2_bytes,
                  "memory_bytes"_a = p.memory_bytes, "clock_hz"_a = p.clock_hz,
                  "memory_bytes_per_second"_a = p.memory_bytes_per_second);
}

void synchronize(int device, uintptr_t stream) {
  const DeviceGuard guard(device);
  arch::synchronize(as_stream(stream));
}

// Blocks until the copy is complete.
void copy_bytes(uintptr_t to, uintptr_t from, size_t bytes, int device, uintptr_t stream) {
  const DeviceGuard guard(device);
  if (bytes > 0) arch::copy(as_pointer(to), as_pointer(from), bytes, as_stream(stream));
  arch::synchronize(as_stream(stream));
}

StridedCopy::Array strided_array(const View& view) {
  const auto& [pointer, shape, strides, dtype, device] = view;
  if (shape.size() > StridedCopy::kMaxDimensions)
    throw std::invalid_argument("a strided array may have at most 8 separate dimensions");
  StridedCopy::Array array{as_pointer(pointer), scalar_named(dtype), {}};
  for (size_t axis = 0; axis < shape.size(); ++axis)
    array.strides[axis] = strides.at(axis) / size_of(array.type);
  return array;
}

void copy_view(const View& to, const View& from, uintptr_t stream) {
  const auto& [pointer, shape, strides, dtype, device] = to;
  StridedCopy copy{strided_array(to), strided_array(from), static_cast<int>(shape.size()), {}};
  std::copy(shape.begin(), shape.end(), copy.shape);
  const DeviceGuard guard(device);
  copy_strided(copy, as_stream(stream));
}

const Registration registration([](py::module_& module) {
  if (const char* limit = std::getenv("MIXGEMM_MAX_ARCH"))
    arch::architecture_limit = std::atoi(limit);
  module.def("limit_architecture", [](int limit) { arch::architecture_limit = limit; });
  module.def("architecture_limit", [] { return arch::architecture_limit.load(); });

  module.def("driver_version", [] { return arch::driver_version(); });
  module.def("runtime_version", [] { return arch::runtime_version(); });
  module.def("device_count", [] { return arch::device_count(); }, WithoutGil());
  module.def("current_device", [] { return arch::current_context() ? arch::current_device() : 0; });
  module.def("device_properties", device_properties);
  module.def("compute_capability", [](int device) { return arch::device_properties(device).arch; });

  py::class_<DeviceBuffer>(module, "DeviceBuffer")
      .def(py::init([](size_t bytes, int device) {
        const py::gil_scoped_release release;
        return DeviceBuffer(bytes, device);
      }))
      .def_property_readonly("pointer", &DeviceBuffer::pointer);
  py::class_<GraphWatch>(module, "GraphWatch")
      .def_property_readonly("alive", [](const GraphWatch& self) { return !self.token.expired(); });

  module.def("watch_captured_graph", watch_captured_graph);
  module.def("synchronize", synchronize, WithoutGil());
  module.def("copy_bytes", copy_bytes, WithoutGil());
  module.def("copy_view", copy_view, WithoutGil());
});

}  // namespace
}  // namespace mixgemm::bindings
