# Generates the sources of the GEMM kernels from the tables in python/mixgemm/catalog/.

file(GLOB catalog "${PROJECT_SOURCE_DIR}/python/mixgemm/catalog/*.*")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${catalog}
                                       "${CMAKE_CURRENT_LIST_DIR}/write_kernels.py")

# Sets the variable NAME to the translation units of a SELECTION, as write_kernels.py takes it.
function(mixgemm_write_kernels name selection)
  execute_process(
    COMMAND "${Python_EXECUTABLE}" -B "${PROJECT_SOURCE_DIR}/cmake/write_kernels.py"
            "${PROJECT_BINARY_DIR}/${name}" "${selection}"
    OUTPUT_VARIABLE units COMMAND_ERROR_IS_FATAL ANY)
  set(${name} ${units} PARENT_SCOPE)
endfunction()

if(MIXGEMM_KERNELS)
  mixgemm_write_kernels(prebuilt_kernels "${MIXGEMM_KERNELS}")
else()
  mixgemm_write_kernels(prebuilt_kernels prebuilt)
  mixgemm_write_kernels(sampled_kernels sample)
endif()
