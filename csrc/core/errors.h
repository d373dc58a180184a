// Failures of the CUDA runtime. Bad arguments throw std::invalid_argument.
#pragma once

#include <stdexcept>

namespace mixgemm {

struct CudaError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

struct OutOfMemory : CudaError {
  using CudaError::CudaError;
};

}  // namespace mixgemm
