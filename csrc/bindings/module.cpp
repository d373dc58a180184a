// mixgemm._native: the compiled half of the package, and no part of its public surface.
#include "bindings/module.h"

namespace mixgemm::bindings {

std::vector<Registration::Define>& Registration::all() {
  static std::vector<Define> definitions;
  return definitions;
}

PYBIND11_MODULE(_native, module) {
  py::register_local_exception_translator([](std::exception_ptr exception) {
    try {
      if (exception) std::rethrow_exception(exception);
    } catch (const OutOfMemory& error) {
      PyErr_SetString(PyExc_MemoryError, error.what());
    }
  });
  for (const auto define : Registration::all()) define(module);
}

}  // namespace mixgemm::bindings
