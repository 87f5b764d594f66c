# silt_sources(TARGET FILE...): adds files of the calling folder to TARGET, if this configuration has that target.
#
# Unity build: with SILT_UNITY the files of one call compile, and are linted, as one unit. Most of a small file's time
# goes into the standard library's templates, which its neighbours need too. The private names of a folder must
# therefore differ, and so must those of all tests. A source with options of its own stays apart.
function(silt_sources target)
  if(NOT TARGET ${target})
    return()
  endif()
  target_sources(${target} PRIVATE ${ARGN})
  if(SILT_UNITY AND NOT target STREQUAL "silt_fuzz_objects") # each of which defines the same entry point
    cmake_path(RELATIVE_PATH CMAKE_CURRENT_SOURCE_DIR BASE_DIRECTORY ${PROJECT_SOURCE_DIR}/src OUTPUT_VARIABLE folder)
    string(MAKE_C_IDENTIFIER ${folder} unit)
    if(target STREQUAL "silt_tests") # which are too small for a unit each
      set(unit others)
      if(folder MATCHES "^(backend|engine|graph|models)")
        set(unit ops)
      endif()
    endif()
    list(FILTER ARGN INCLUDE REGEX "\\.cpp$")
    set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
    set_source_files_properties(${ARGN} TARGET_DIRECTORY ${target} PROPERTIES UNITY_GROUP ${unit})
  endif()
endfunction()
