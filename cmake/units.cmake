# silt_compile_in_units(TARGET [FOLDER_PATTERN]): the sources of one folder compile, and are linted, as one unit. Most
# of a small file's time goes into the standard library's templates, which its neighbours need too. The private names
# of a folder must therefore differ. A source with options of its own stays apart.
function(silt_compile_in_units target)
  set(pattern ${ARGN} ".*")
  list(GET pattern 0 pattern)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
  get_target_property(sources ${target} SOURCES)
  list(FILTER sources INCLUDE REGEX "\\.cpp$")
  foreach(source IN LISTS sources)
    cmake_path(RELATIVE_PATH source BASE_DIRECTORY ${PROJECT_SOURCE_DIR}/src OUTPUT_VARIABLE path)
    string(REGEX MATCH "^(${pattern})/" folder "${path}")
    string(MAKE_C_IDENTIFIER "${CMAKE_MATCH_1}" unit)
    set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${unit})
  endforeach()
endfunction()
