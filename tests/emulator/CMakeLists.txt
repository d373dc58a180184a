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
# the GEMM kernels in the files UNITS. The remaining arguments are options for the kernels.
function(add_emulator name units)
  add_library(${name} OBJECT ${machine_sources})
  target_link_libraries(${name} PUBLIC emulator_options)

  compile_as_cxx(${MIXGEMM_DEVICE_SOURCES} ${units})
  add_library(${name}_kernels OBJECT ${MIXGEMM_DEVICE_SOURCES} ${units})
  target_link_libraries(${name}_kernels PUBLIC ${name})
  target_compile_options(${name}_kernels PRIVATE -O1 ${ARGN})
  target_precompile_headers(${name}_kernels PRIVATE builtins.h arch/launch.h <vector>)
endfunction()

# A misaligned pointer would pass on a CPU, so here it traps.
set(traps -fsanitize=alignment -fsanitize-undefined-trap-on-error)
add_emulator(emulator "${prebuilt_kernels}" ${traps})
set_target_properties(emulator PROPERTIES CXX_VISIBILITY_PRESET default)  # for loaded kernels

# Instrumenting takes long, so small tiles stand for each family, and a few pairs for each kind of scales.
set(floats "bf16_int4_(group_bf16_under2|small_group_fp16|affine)|fp16_int8_(channel|group_fp16_zeros)")
set(integers "int8_block128(_fused)?_int4_group_fp16_zeros|int8_row_int8_(channel|affine)")
mixgemm_write_kernels(small_kernels "^(decode_8x16|dp4a_2x16|mma_16|wgmma_32)x.*_(${floats}|${integers})$")
add_emulator(sanitized "${small_kernels}" -g1)
target_compile_options(sanitized PUBLIC -fsanitize=address,undefined -fno-sanitize-recover=all)
target_compile_options(sanitized PRIVATE -O1)
target_link_options(sanitized PUBLIC -fsanitize=address,undefined)

compile_as_cxx(${MIXGEMM_TEST_SOURCES})
add_library(emulated_cases OBJECT ${MIXGEMM_TEST_SOURCES})
target_link_libraries(emulated_cases PUBLIC emulator_options test_options)
target_precompile_headers(emulated_cases PRIVATE builtins.h <gtest/gtest.h> <random>)

# The tests in this folder run on the emulator alone.
mixgemm_test_sources(own_tests .)
compile_as_cxx(${own_tests} ${sampled_kernels})
add_executable(emulator_tests ${own_tests} ${sampled_kernels})
target_link_libraries(emulator_tests PRIVATE emulated_cases emulator emulator_kernels)
target_precompile_headers(emulator_tests PRIVATE builtins.h)
target_compile_options(emulator_tests PRIVATE ${traps})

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

# Kernels that are not prebuilt come from the host compiler, through a stand-in for NVRTC.
get_target_property(on_demand_options emulator_options INTERFACE_COMPILE_OPTIONS)
list(APPEND on_demand_options -std=c++20 -fPIC -O1 ${traps} "-I${CMAKE_CURRENT_SOURCE_DIR}"
                              "-I${PROJECT_SOURCE_DIR}/csrc")
set(on_demand_header "${python_folder}/on_demand.h")
file(CONFIGURE OUTPUT "${on_demand_header}" CONTENT "#include <builtins.h>\n#include <cmath>\n#include <arch/tensor_map.h>\n")
add_custom_command(
  TARGET emulated_native POST_BUILD COMMENT "Precompiling the headers of kernels made on demand"
  COMMAND "${CMAKE_CXX_COMPILER}" ${on_demand_options} -x c++-header "${on_demand_header}")
configure_file(nvrtc.py.in "${python_folder}/nvrtc.py" @ONLY)
