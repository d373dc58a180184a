// What the files that make up the Python module share.
#pragma once

#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <algorithm>
#include <array>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

#include "arch/context.h"
#include "arch/runtime.h"
#include "core/matrix.h"

namespace mixgemm::bindings {

namespace py = pybind11;

using WithoutGil = py::call_guard<py::gil_scoped_release>;

// A file adds its functions to the module by defining one of these.
struct Registration {
  using Define = void (*)(py::module_&);

  explicit Registration(Define define) { all().push_back(define); }
  static std::vector<Define>& all();
};

template <class T = void>
T* as_pointer(uintptr_t address) {
  return reinterpret_cast<T*>(address);
}

inline arch::Stream as_stream(uintptr_t handle) { return reinterpret_cast<arch::Stream>(handle); }

// Makes a device current for a scope, and creates no context on any other.
class DeviceGuard {
 public:
  explicit DeviceGuard(int device) : previous_(arch::current_context()) {
    if (previous_ && device == arch::current_device()) return;
    arch::set_device(device);
    restores_ = previous_ || device != 0;  // A thread without a context is on device 0 anyway.
  }
  DeviceGuard(const DeviceGuard&) = delete;
  ~DeviceGuard() {
    if (restores_) arch::restore_context(previous_);
  }

 private:
  arch::Context previous_;
  bool restores_ = false;
};

// Enumerators cross to Python as names, listed in the enumeration's order; None is the empty one.
using Name = std::optional<std::string>;

template <class Enum, size_t N>
Enum parse_name(const Name& name, const std::array<std::string_view, N>& names) {
  const auto found = std::find(names.begin(), names.end(), name.value_or(""));
  if (found == names.end()) throw std::invalid_argument("unknown name: " + name.value_or("None"));
  return static_cast<Enum>(found - names.begin());
}

inline constexpr auto kScalarNames =
    std::to_array<std::string_view>({"", "uint8", "int8", "int32", "float16", "bfloat16", "float32",
                                     "float64", "float8_e8m0fnu", "float8_e4m3fn"});

inline Scalar scalar_named(const Name& name) { return parse_name<Scalar>(name, kScalarNames); }

// mixgemm.arrays.View: pointer, shape, strides in bytes, type and device.
using View = std::tuple<uintptr_t, std::vector<int64_t>, std::vector<int64_t>, std::string, int>;

// The view has two dimensions.
inline Matrix matrix_of(const std::optional<View>& view) {
  if (!view) return {};
  const auto& [pointer, shape, strides, dtype, device] = *view;
  const Scalar type = scalar_named(dtype);
  return {as_pointer(pointer), strides.at(0) / size_of(type), strides.at(1) / size_of(type), type};
}

}  // namespace mixgemm::bindings
