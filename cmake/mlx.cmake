# The MLX backend. Its library comes from Apple's wheels, whose own CMake files name paths of the machine that built them.
option(SILT_MLX "Build the MLX backend, which is the one for Metal" ${APPLE})
if(NOT SILT_MLX)
  return()
endif()
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS scripts/mlx-environment.yml)
execute_process(COMMAND bash -euc [[root=$0; source "$root/scripts/setup.sh"; install_mlx]] "${PROJECT_SOURCE_DIR}"
                COMMAND_ERROR_IS_FATAL ANY)
set(mlx_root ${PROJECT_SOURCE_DIR}/build/mlx/lib/python3.12/site-packages/mlx)

add_library(silt_mlx OBJECT)
set_target_properties(silt_mlx PROPERTIES POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden)
target_include_directories(silt_mlx PRIVATE src)
target_include_directories(silt_mlx SYSTEM PRIVATE ${mlx_root}/include)
target_compile_options(silt_mlx PRIVATE -Og) # all but weights.cpp only describe work to MLX
set_source_files_properties(src/backend/mlx/weights.cpp PROPERTIES COMPILE_OPTIONS -O2)

target_sources(silt_core PRIVATE $<TARGET_OBJECTS:silt_mlx>)
target_link_libraries(silt_core PRIVATE ${mlx_root}/lib/libmlx${CMAKE_SHARED_LIBRARY_SUFFIX})
set_property(SOURCE src/backend/devices.cpp APPEND PROPERTY COMPILE_DEFINITIONS SILT_WITH_MLX)
if(NOT APPLE)
  target_link_options(silt_core INTERFACE LINKER:--allow-shlib-undefined) # MLX wants a newer glibc than the toolchain's
endif()
