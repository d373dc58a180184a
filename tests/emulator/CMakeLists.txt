# Builds the library's own sources with the host compiler. This folder is first on the include path,
# so its arch/ files stand in for those of csrc/.

if(NOT CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64")
  message(WARNING "The emulator needs an x86-64 processor, so its tests are not built.")
  return()
endif()

file(GLOB machine_sources CONFIGURE_DEPENDS arch/*.cpp simt/*.cpp)

function(compile_as_cxx)
  set_source_files_properties(${ARGN} PROPERTIES LANGUAGE CXX)
endfunction()

add_library(emulator_options INTERFACE)
target_include_directories(emulator_options INTERFACE . ${MIXGEMM_INCLUDE_DIRS})
target_compile_options(
  emulator_options INTERFACE -mavx2 -mf16c -ffp-contract=off -fno-strict-aliasing -UNDEBUG -Wall
                             -Wextra -Wno-unknown-pragmas -Wno-missing-field-initializers -Wno-restrict
                             -Wno-psabi)

# Defines NAME, the instructions and the scheduler, and NAME_kernels, the library's device code with
# the GEMM kernels that match PATTERN. The remaining arguments are options for the kernels.
function(add_emulator name pattern)
  add_library(${name} OBJECT ${machine_sources})
  target_link_libraries(${name} PUBLIC emulator_options)

  mixgemm_instances(instances "${pattern}" ${MIXGEMM_FAMILIES})
  compile_as_cxx(${MIXGEMM_DEVICE_SOURCES} ${instances})
  add_library(${name}_kernels OBJECT ${MIXGEMM_DEVICE_SOURCES} ${instances})
  target_link_libraries(${name}_kernels PUBLIC ${name})
  target_compile_options(${name}_kernels PRIVATE -O1 ${ARGN})
  target_precompile_headers(${name}_kernels PRIVATE builtins.h arch/launch.h <vector>)
endfunction()

# A misaligned pointer would pass on a CPU, so here it traps.
add_emulator(emulator "${MIXGEMM_KERNELS}" -fsanitize=alignment -fsanitize-undefined-trap-on-error)

# Instrumenting takes long, so small tiles stand for each family, and a few pairs for each mode.
set(floats "bf16_w4_(group|small_group|affine)|fp16_w8_(channel|group_zero)")
set(integers "int8_w4_group_zero|int8_w8_(channel|affine)")
add_emulator(sanitized "^(decode_8x16|dp4a_2x16|mma_16|wgmma_32)x.*(${floats}|${integers})$" -g1)
target_compile_options(sanitized PUBLIC -fsanitize=address,undefined -fno-sanitize-recover=all)
target_compile_options(sanitized PRIVATE -O1)
target_link_options(sanitized PUBLIC -fsanitize=address,undefined)

compile_as_cxx(${MIXGEMM_TEST_SOURCES})
add_library(emulated_cases OBJECT ${MIXGEMM_TEST_SOURCES})
target_link_libraries(emulated_cases PUBLIC emulator_options test_options)
target_precompile_headers(emulated_cases PRIVATE builtins.h <gtest/gtest.h> <random>)

# The tests in this folder run on the emulator alone.
mixgemm_test_sources(own_tests .)
compile_as_cxx(${own_tests})
add_executable(emulator_tests ${own_tests})
target_link_libraries(emulator_tests PRIVATE emulated_cases emulator emulator_kernels)
target_precompile_headers(emulator_tests PRIVATE builtins.h)
target_compile_options(emulator_tests PRIVATE -fsanitize=alignment -fsanitize-undefined-trap-on-error)

add_executable(sanitized_tests)
target_link_libraries(sanitized_tests PRIVATE emulated_cases sanitized sanitized_kernels)

# With this folder on PYTHONPATH, mixgemm's GPU is the emulator.
set(python_folder "${PROJECT_BINARY_DIR}/emulated")
configure_file(sitecustomize.py "${python_folder}/sitecustomize.py" COPYONLY)
pybind11_add_module(emulated_native NO_EXTRAS ${MIXGEMM_BINDING_SOURCES})
target_link_libraries(emulated_native PRIVATE emulator emulator_kernels)
target_compile_options(emulated_native PRIVATE -O0)
target_precompile_headers(emulated_native PRIVATE <pybind11/pybind11.h> <pybind11/stl.h>)
set_target_properties(emulated_native PROPERTIES OUTPUT_NAME _native
                                                 LIBRARY_OUTPUT_DIRECTORY "${python_folder}")
