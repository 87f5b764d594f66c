# For builds that do not start at ./silt, such as pip's: installs environment.yml into build/toolchain and uses it.
cmake_path(GET CMAKE_CURRENT_LIST_DIR PARENT_PATH silt_root)
execute_process(COMMAND bash -euc [[root=$0; source "$root/scripts/setup.sh"; install_toolchain]] "${silt_root}"
                COMMAND_ERROR_IS_FATAL ANY)
if(CMAKE_HOST_APPLE) # as in the preset "metal"
  set(CMAKE_CXX_COMPILER /usr/bin/clang++)
  set(CMAKE_OSX_DEPLOYMENT_TARGET 14.0 CACHE STRING "")
else()
  set(CMAKE_CXX_COMPILER "${silt_root}/build/toolchain/bin/g++")
endif()
set(PKG_CONFIG_EXECUTABLE "${silt_root}/build/toolchain/bin/pkg-config" CACHE FILEPATH "")
list(PREPEND CMAKE_PREFIX_PATH "${silt_root}/build/toolchain")
