# The public library, and an installation that needs nothing from the build folder.
add_library(silt_library SHARED)
set_target_properties(silt_library PROPERTIES OUTPUT_NAME silt EXPORT_NAME silt CXX_VISIBILITY_PRESET hidden)
target_sources(silt_library PUBLIC FILE_SET HEADERS BASE_DIRS include FILES include/silt.h)
target_link_libraries(silt_library PRIVATE silt_core)
# Only silt.h is exported. On Linux, its own C++ runtime lets it load into a process that has an older one.
if(APPLE)
  set(own_folder @loader_path)
  target_link_options(silt_library PRIVATE "LINKER:-exported_symbol,_silt_*")
else()
  set(own_folder $ORIGIN)
  target_link_options(silt_library PRIVATE -static-libstdc++ -static-libgcc LINKER:--exclude-libs,ALL LINKER:-z,defs)
  if(SILT_MLX)
    target_link_options(silt_library INTERFACE LINKER:--allow-shlib-undefined) # as for silt_core
  endif()
endif()

# The program is linked a second time: CMake pads the search path of one that it will install with empty entries, which
# would make build/silt look for libraries in the current folder.
add_executable(silt_installed $<TARGET_OBJECTS:silt>)
set_target_properties(silt_installed PROPERTIES OUTPUT_NAME silt RUNTIME_OUTPUT_DIRECTORY to-install)
target_link_libraries(silt_installed PRIVATE $<TARGET_PROPERTY:silt,LINK_LIBRARIES>)

set_target_properties(silt_installed silt_library PROPERTIES INSTALL_REMOVE_ENVIRONMENT_RPATH ON
                      INSTALL_RPATH "${own_folder}/../lib/silt;${CUDAToolkit_LIBRARY_DIR}")
install(TARGETS silt_installed RUNTIME DESTINATION bin)
install(TARGETS silt_library EXPORT silt LIBRARY DESTINATION lib FILE_SET HEADERS DESTINATION include)
install(EXPORT silt NAMESPACE silt:: FILE siltConfig.cmake DESTINATION lib/cmake/silt)

# The toolchain's libraries go along, each once, under the name that it is asked for by: a wheel cannot hold links.
install(CODE [[
  file(GET_RUNTIME_DEPENDENCIES EXECUTABLES "$<TARGET_FILE:silt>" RESOLVED_DEPENDENCIES_VAR libraries
       PRE_EXCLUDE_REGEXES "^ld-linux" "^lib(c|m|dl|rt|pthread|resolv)\\.so" "^/usr/lib/" "^/System/"
       POST_EXCLUDE_REGEXES "^(/usr)?/lib")
  foreach(library IN LISTS libraries)
    cmake_path(GET library FILENAME name)
    file(REAL_PATH "${library}" real)
    file(INSTALL "${real}" DESTINATION "${CMAKE_INSTALL_PREFIX}/lib/silt" RENAME "${name}")
  endforeach()
]])
if(SILT_MLX AND APPLE)
  install(FILES ${mlx_root}/lib/mlx.metallib DESTINATION lib/silt) # MLX looks for its kernels beside its library
endif()
