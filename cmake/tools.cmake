# The programs that the Python tests and benchmarks drive, and the fuzzers.
file(GLOB driver_sources CONFIGURE_DEPENDS tests/drivers/*.cpp bench/*.cpp)
add_custom_target(silt_drivers)
foreach(source IN LISTS driver_sources)
  cmake_path(GET source STEM name)
  add_executable(${name} EXCLUDE_FROM_ALL ${source})
  target_link_libraries(${name} PRIVATE silt_core)
  target_compile_options(${name} PRIVATE -O0)
  add_dependencies(silt_drivers ${name})
endforeach()

add_executable(silt_with_planted_error EXCLUDE_FROM_ALL tests/planted_error.cpp $<TARGET_OBJECTS:silt>)
target_link_libraries(silt_with_planted_error PRIVATE $<TARGET_PROPERTY:silt,LINK_LIBRARIES>)
add_dependencies(silt_drivers silt_with_planted_error silt_library silt_installed)
if(LINUX)
  add_library(failing_disk MODULE EXCLUDE_FROM_ALL tests/failing_disk.cpp)
  add_dependencies(silt_drivers failing_disk)
endif()

# The fuzz targets are compiled by CI without libFuzzer, so that they stay compilable and are linted.
add_library(silt_fuzz_objects OBJECT EXCLUDE_FROM_ALL)
target_link_libraries(silt_fuzz_objects PRIVATE silt_core)
target_compile_options(silt_fuzz_objects PRIVATE -O0)
