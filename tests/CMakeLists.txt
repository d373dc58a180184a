# GoogleTest comes from -DFETCHCONTENT_SOURCE_DIR_GOOGLETEST, else from Debian's package (installed,
# or unpacked by scripts/test.sh), else from GitHub.
include(FetchContent)
foreach(folder /usr/src/googletest "${PROJECT_BINARY_DIR}/googletest/usr/src/googletest")
  if(NOT FETCHCONTENT_SOURCE_DIR_GOOGLETEST AND EXISTS "${folder}/CMakeLists.txt")
    set(FETCHCONTENT_SOURCE_DIR_GOOGLETEST "${folder}")
  endif()
endforeach()
FetchContent_Declare(
  googletest
  URL https://github.com/google/googletest/archive/refs/tags/v1.14.0.tar.gz
  URL_HASH SHA256=8ad598c73ad796e0d8280b082cebd82a630d73e73cd3c70057938a6501bba5d7)
set(CMAKE_POLICY_VERSION_MINIMUM 3.10)
set(BUILD_GMOCK OFF)
set(INSTALL_GTEST OFF)
FetchContent_MakeAvailable(googletest)
target_compile_options(gtest PRIVATE -O0)  # It only has to compile quickly.

set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/bin")

# Sets RESULT to the test sources in FOLDER.
function(mixgemm_test_sources result folder)
  file(GLOB sources CONFIGURE_DEPENDS "${folder}/*_test.cu" "${folder}/*_test.cpp")
  list(FILTER sources INCLUDE REGEX "${MIXGEMM_TEST_FILES}")
  set(${result} ${sources} PARENT_SCOPE)
endfunction()

mixgemm_test_sources(MIXGEMM_TEST_SOURCES cpp)
file(GLOB support CONFIGURE_DEPENDS cpp/*/*.cpp)
list(APPEND MIXGEMM_TEST_SOURCES ${support})

add_library(test_options INTERFACE)
target_include_directories(test_options INTERFACE cpp)
target_compile_options(test_options INTERFACE $<$<COMPILE_LANGUAGE:CXX>:-O1>)
target_link_libraries(test_options INTERFACE gtest_main)

if(MIXGEMM_TESTS AND MIXGEMM_CUDA)
  # The Python tests run the whole sample on a GPU. These complete the families for the sanitizers.
  if(NOT MIXGEMM_KERNELS)
    mixgemm_write_kernels(byte_kernels "^(decode_8x16|dp4a_2x16|wgmma_32)x.*int8_block128(_fused)?_int4_group_fp16_zeros$")
  endif()
  add_executable(gpu_tests ${MIXGEMM_TEST_SOURCES} ${byte_kernels})
  mixgemm_set_architectures(${MIXGEMM_TEST_SOURCES} ${byte_kernels})
  target_link_libraries(gpu_tests PRIVATE kernels test_options)
endif()

if(MIXGEMM_EMULATOR)
  add_subdirectory(emulator)
endif()
