# The CUDA backend, when nvcc is present. The runtime is linked statically and cuBLASLt is loaded on first use, so the
# program also starts on a machine that has neither them nor a driver.
if(NOT SILT_CUDA)
  return()
endif()
include(${CMAKE_CURRENT_LIST_DIR}/find_nvcc.cmake)
if(NOT CMAKE_CUDA_COMPILER)
  return()
endif()

# Machine code serves its whole major version (80 also 86 and 89, 120 also 121). Other GPUs compile the PTX of 80.
set(CMAKE_CUDA_ARCHITECTURES "80;90a-real;100-real;120-real" CACHE STRING "The GPUs to compile for")
set(CMAKE_CUDA_HOST_COMPILER ${CMAKE_CXX_COMPILER})
set(CMAKE_CUDA_RUNTIME_LIBRARY None)
enable_language(CUDA)
foreach(dialect STANDARD EXTENSION)
  set(CMAKE_CUDA20_${dialect}_COMPILE_OPTION -std=c++20) # which CMake 3.25.1, the one in Debian 12, does not know
endforeach()
# FindCUDAToolkit would take the libraries of another toolkit in the system's folders before those of this nvcc.
find_library(CUDA_CUDART cudart PATHS ${CMAKE_CUDA_HOST_IMPLICIT_LINK_DIRECTORIES} NO_DEFAULT_PATH)
find_package(CUDAToolkit ${oldest_nvcc} REQUIRED)

add_library(silt_cuda OBJECT)
set_target_properties(silt_cuda PROPERTIES CUDA_STANDARD 20 CUDA_STANDARD_REQUIRED ON POSITION_INDEPENDENT_CODE ON)
target_include_directories(silt_cuda PRIVATE src)
target_link_libraries(silt_cuda PRIVATE CUDA::cudart_static)
target_compile_options(silt_cuda PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:--expt-relaxed-constexpr>")

target_sources(silt_core PRIVATE $<TARGET_OBJECTS:silt_cuda>)
target_link_libraries(silt_core INTERFACE $<LINK_ONLY:CUDA::cudart_static> ${CMAKE_DL_LIBS})
target_link_options(silt_core INTERFACE "LINKER:-rpath,${CUDAToolkit_LIBRARY_DIR}") # where cuBLASLt is looked for
set_property(SOURCE src/backend/devices.cpp APPEND PROPERTY COMPILE_DEFINITIONS SILT_WITH_CUDA)
