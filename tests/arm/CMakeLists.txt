# The op suite with the CPU and reference backends alone, for scripts/test-arm. It needs no library that is built for Arm.
cmake_minimum_required(VERSION 3.25)
project(op_suite LANGUAGES CXX)

cmake_path(SET root NORMALIZE ${CMAKE_CURRENT_SOURCE_DIR}/../..)
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
add_compile_options(-march=armv8.2-a+dotprod+fp16+crypto -ffp-contract=off)
include_directories(${root}/src ${GOOGLETEST}/googletest ${GOOGLETEST}/googlemock)
include_directories(SYSTEM ${GOOGLETEST}/googletest/include ${GOOGLETEST}/googlemock/include)
add_compile_options("SHELL:-idirafter ${root}/build/toolchain/include")

# add_part(NAME OPTIMISATION PATTERN...): the sources that match, as one unit.
function(add_part name optimisation)
  file(GLOB sources CONFIGURE_DEPENDS ${ARGN})
  if(NOT name STREQUAL "tests")
    list(FILTER sources EXCLUDE REGEX "(_test|_kernels|/tensor/matrix)\\.cpp$") # the last needs Eigen
  endif()
  add_library(${name} OBJECT ${sources})
  set_target_properties(${name} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
  target_compile_options(${name} PRIVATE ${optimisation})
  target_link_libraries(op_suite PRIVATE ${name})
endfunction()

file(GLOB kernels CONFIGURE_DEPENDS ${root}/src/backend/cpu/*_kernels.cpp)
add_executable(op_suite ${kernels})
target_compile_options(op_suite PRIVATE -O2)
target_link_options(op_suite PRIVATE -static -pthread -Wl,--whole-archive -lpthread -Wl,--no-whole-archive)

foreach(folder base tensor tensor/quant graph backend backend/cpu backend/reference)
  string(MAKE_C_IDENTIFIER ${folder} name)
  add_part(${name} -O1 ${root}/src/${folder}/*.cpp)
endforeach()
add_part(tests -O0 ${root}/src/backend/*_test.cpp ${root}/src/backend/cpu/*_test.cpp ${root}/src/backend/testing/*.cpp)
add_part(googletest -O0 ${GOOGLETEST}/google*/src/*-all.cc ${GOOGLETEST}/googletest/src/gtest_main.cc)
