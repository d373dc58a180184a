# Enables the CUDA language, and defines the GPU architectures and the options of every kernel.

if(NOT CMAKE_CUDA_COMPILER)
  execute_process(
    COMMAND "${Python_EXECUTABLE}" "${CMAKE_CURRENT_LIST_DIR}/toolkit.py"
    OUTPUT_VARIABLE nvcc OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
  if(NOT nvcc)
    message(FATAL_ERROR "No nvcc 12.5 or later was found. Put one on PATH, or run "
                        "`pip install 'cuda-toolkit[nvcc,cccl]==13.0.*'`, or set MIXGEMM_CUDA=OFF.")
  endif()
  set(CMAKE_CUDA_COMPILER "${nvcc}" CACHE FILEPATH "The CUDA compiler")
endif()

# PyPI's nvcc looks for the runtime in lib64, but its wheels have only lib.
if(CMAKE_CUDA_COMPILER MATCHES "^(.*/nvidia/cu13)/bin/nvcc$")
  set(CMAKE_CUDA_FLAGS_INIT "-L${CMAKE_MATCH_1}/lib")
endif()

set(CMAKE_CUDA_ARCHITECTURES OFF)  # They differ from file to file.
set(CMAKE_CUDA_RUNTIME_LIBRARY Static)
set(CMAKE_CUDA_STANDARD 20)
set(CMAKE_CUDA_VISIBILITY_PRESET hidden)
enable_language(CUDA)
if(CMAKE_CUDA_COMPILER_VERSION VERSION_LESS 12.5)
  message(FATAL_ERROR "${CMAKE_CUDA_COMPILER} is nvcc ${CMAKE_CUDA_COMPILER_VERSION}; "
                      "mixgemm needs 12.5 or later.")
endif()

# sm_80 code also runs on sm_86 and sm_89, and later GPUs compile the PTX when they load it.
set(ampere "-gencode=arch=compute_80,code=[sm_80,compute_80]")
set(hopper "-gencode=arch=compute_90a,code=sm_90a")
set(MIXGEMM_GENCODE_default ${ampere} ${hopper})
set(MIXGEMM_GENCODE_wgmma ${hopper})
# This family uses nothing of Hopper's, so one pass of the front end serves every architecture.
set(MIXGEMM_GENCODE_mma "-gencode=arch=compute_80,code=[sm_80,sm_90,compute_80]")

# catalog/source.py says why multiply-adds are not contracted.
set(MIXGEMM_CUDA_OPTIONS --fmad=false
    --expt-relaxed-constexpr -Xfatbin=-compress-all -Xptxas=-warn-spills -Xcompiler=-Wall)

# Another release allocates registers differently, which should not stop its user's installation.
if(MIXGEMM_STRICT STREQUAL "AUTO")
  string(REGEX MATCH "^13\\.0" MIXGEMM_STRICT "${CMAKE_CUDA_COMPILER_VERSION}")
endif()
if(MIXGEMM_STRICT)
  list(PREPEND CMAKE_CUDA_COMPILER_LAUNCHER sh "${CMAKE_CURRENT_LIST_DIR}/reject_slow_code.sh")
endif()

# Compiles each .cu file among the arguments for its architectures. A generated file is named after
# its family.
function(mixgemm_set_architectures)
  list(FILTER ARGN INCLUDE REGEX "\\.cu$")
  foreach(source IN LISTS ARGN)
    set(family default)
    if(source MATCHES "/(mma|wgmma)_[0-9]+\\.cu$")
      set(family ${CMAKE_MATCH_1})
    endif()
    set_source_files_properties(${source} PROPERTIES COMPILE_OPTIONS "${MIXGEMM_GENCODE_${family}}")
  endforeach()
endfunction()
