cmake_minimum_required(VERSION 3.26)
project(mixgemm LANGUAGES CXX)

option(MIXGEMM_CUDA "Build the GPU kernels" ON)
option(MIXGEMM_TESTS "Build the C++ tests for the GPU" OFF)
option(MIXGEMM_EMULATOR "Build the C++ tests and the Python module on the emulator" OFF)
set(MIXGEMM_KERNELS "" CACHE STRING "The GEMM kernels to prebuild: all, or a regex")
set(MIXGEMM_TEST_FILES "" CACHE STRING "Build only the C++ test files whose paths match this regex")
set(MIXGEMM_STRICT AUTO CACHE STRING "Fail on register spills and serialized wgmma: ON, OFF or AUTO")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND "${Python_EXECUTABLE}" -m pybind11 --cmakedir
                OUTPUT_VARIABLE pybind11_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(pybind11 CONFIG REQUIRED)

include(cmake/Kernels.cmake)
set(MIXGEMM_INCLUDE_DIRS "${PROJECT_SOURCE_DIR}/csrc" "${PROJECT_SOURCE_DIR}/csrc/include")
file(GLOB MIXGEMM_DEVICE_SOURCES CONFIGURE_DEPENDS csrc/device/*.cu csrc/device/*.cpp)
file(GLOB MIXGEMM_BINDING_SOURCES CONFIGURE_DEPENDS csrc/bindings/*.cpp)

if(MIXGEMM_CUDA)
  include(cmake/Cuda.cmake)

  # Objects, not an archive: nothing refers to a GEMM kernel, which registers itself when loaded.
  add_library(kernels OBJECT ${prebuilt_kernels} ${MIXGEMM_DEVICE_SOURCES})
  mixgemm_set_architectures(${prebuilt_kernels} ${MIXGEMM_DEVICE_SOURCES})
  target_include_directories(kernels PUBLIC ${MIXGEMM_INCLUDE_DIRS})
  target_include_directories(kernels SYSTEM PUBLIC ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})
  target_compile_options(kernels PUBLIC "$<$<COMPILE_LANGUAGE:CUDA>:${MIXGEMM_CUDA_OPTIONS}>"
                                        "$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra>")
  # The static runtime stays private, so that it cannot be confused with PyTorch's or CuPy's.
  target_link_options(kernels PUBLIC -s LINKER:--exclude-libs,ALL)

  pybind11_add_module(_native NO_EXTRAS OPT_SIZE ${MIXGEMM_BINDING_SOURCES})
  target_link_libraries(_native PRIVATE kernels)
  install(TARGETS _native DESTINATION mixgemm)
endif()

if(MIXGEMM_TESTS OR MIXGEMM_EMULATOR)
  add_subdirectory(tests)
endif()
