# Fuzzers, under the address and undefined-behaviour sanitizers. scripts/fuzz builds and runs one.
option(SILT_FUZZ "Make a libFuzzer program of each *_fuzz.cpp (needs Clang)" OFF)

# The fuzz targets are compiled with the tests in every build, so that they stay compilable and are linted.
file(GLOB_RECURSE fuzz_sources CONFIGURE_DEPENDS src/*_fuzz.cpp)
add_library(silt_fuzz_objects OBJECT EXCLUDE_FROM_ALL ${fuzz_sources})
target_link_libraries(silt_fuzz_objects PRIVATE silt_core)
target_compile_options(silt_fuzz_objects PRIVATE -O0)

# The fuzzers link the parsers alone, which spares compiling the backends under sanitizers.
if(SILT_FUZZ)
  set(parser_sources ${sources})
  list(FILTER parser_sources INCLUDE REGEX "/src/(base|tensor|formats|text)/[^/]*$")
  set(fuzz_flags -g -O1 -fsanitize=address,undefined,fuzzer-no-link -fno-sanitize-recover=all -D_GLIBCXX_ASSERTIONS)
  add_library(silt_parsers STATIC EXCLUDE_FROM_ALL ${parser_sources})
  target_include_directories(silt_parsers PUBLIC src)
  target_compile_options(silt_parsers PUBLIC ${fuzz_flags})
  target_link_options(silt_parsers PUBLIC -fsanitize=address,undefined,fuzzer)
  target_link_libraries(silt_parsers PUBLIC nlohmann_json::nlohmann_json PRIVATE PkgConfig::unicode)
  foreach(source IN LISTS fuzz_sources)
    cmake_path(GET source STEM name)
    add_executable(${name} EXCLUDE_FROM_ALL ${source})
    target_link_libraries(${name} PRIVATE silt_parsers)
  endforeach()
endif()
