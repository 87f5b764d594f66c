option(SILT_FUZZ "Make a libFuzzer program of each *_fuzz.cpp (needs Clang)" OFF)

# The fuzzers link the parsers alone, which spares compiling the backends under sanitizers.
if(SILT_FUZZ)
  get_target_property(parser_sources silt_core SOURCES)
  get_target_property(fuzz_sources silt_fuzz_objects SOURCES)
  list(FILTER parser_sources INCLUDE REGEX "/src/(base|tensor|formats|text|jinja|document|image)/")
  list(FILTER parser_sources EXCLUDE REGEX "/src/tensor/matrix\\.cpp$") # which needs Eigen
  set(fuzz_flags -g -O1 -fsanitize=address,undefined,fuzzer-no-link -fno-sanitize-recover=all -D_GLIBCXX_ASSERTIONS)
  add_library(silt_parsers STATIC EXCLUDE_FROM_ALL ${parser_sources})
  target_include_directories(silt_parsers PUBLIC src)
  target_compile_options(silt_parsers PUBLIC ${fuzz_flags})
  target_link_options(silt_parsers PUBLIC -fsanitize=address,undefined,fuzzer)
  target_link_libraries(silt_parsers PUBLIC nlohmann_json::nlohmann_json
                        PRIVATE PkgConfig::unicode PkgConfig::documents PkgConfig::images GIF::GIF PkgConfig::xxhash
                                ${iconv_library})
  foreach(source IN LISTS fuzz_sources)
    cmake_path(GET source STEM name)
    add_executable(${name} EXCLUDE_FROM_ALL ${source})
    target_link_libraries(${name} PRIVATE silt_parsers)
  endforeach()
endif()
