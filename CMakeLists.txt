cmake_minimum_required(VERSION 3.25)
project(silt VERSION 0.1.0 LANGUAGES CXX)

option(SILT_CUDA "Build the CUDA backend when nvcc is present" ON)
option(SILT_FETCH_CUDA "Install CUDA into build/cuda-toolkit if there is an NVIDIA GPU and no nvcc" OFF)
option(SILT_DOWNLOADS "Download hub models (needs libcurl and OpenSSL)" ON)
option(SILT_TESTS "Define the test programs" ON)
option(SILT_UNITY "Compile the sources of each folder as one unit, which halves a first build" ON)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Wno-missing-field-initializers>")
add_compile_definitions(SILT_VERSION="${PROJECT_VERSION}")

set(THREADS_PREFER_PTHREAD_FLAG ON) # as a later package sets it, which would change the flags of a second configure
find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(hwy 1.4 REQUIRED)
find_package(CLI11 REQUIRED)
find_package(Eigen3 REQUIRED)
find_library(iconv_library iconv REQUIRED) # which the toolchain's iconv.h declares, in place of the C library's
find_path(boost_folder boost/beast/http.hpp REQUIRED) # the headers alone come without a CMake package
pkg_check_modules(unicode REQUIRED IMPORTED_TARGET libpcre2-8 libutf8proc)
pkg_check_modules(documents REQUIRED IMPORTED_TARGET libcmark-gfm libxml-2.0 libzip)
pkg_check_modules(images REQUIRED IMPORTED_TARGET libjpeg libpng libwebpdemux libexif)
find_package(GIF REQUIRED)
pkg_check_modules(xxhash REQUIRED IMPORTED_TARGET libxxhash)
pkg_check_modules(libedit REQUIRED IMPORTED_TARGET libedit)

add_library(silt_core STATIC)
set_target_properties(silt_core PROPERTIES POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden)
target_include_directories(silt_core PUBLIC src)
target_link_libraries(silt_core PUBLIC Threads::Threads nlohmann_json::nlohmann_json
                      PRIVATE hwy::hwy PkgConfig::unicode PkgConfig::documents PkgConfig::xxhash ${iconv_library}
                              PkgConfig::images GIF::GIF Eigen3::Eigen)

include(cmake/embed.cmake)
silt_embed(silt_core src/learn/common/corpus.jsonl)

add_executable(silt)
target_link_libraries(silt PRIVATE silt_core CLI11::CLI11 PkgConfig::libedit)
target_include_directories(silt SYSTEM PRIVATE ${boost_folder})
include(cmake/page.cmake)
target_compile_options(silt PRIVATE -O1) # no hot loops here, and it halves the compile time
if(APPLE)
  target_compile_options(silt PRIVATE -fexperimental-library) # for std::jthread before Xcode 26
endif()

if(SILT_TESTS)
  find_package(GTest REQUIRED)
  add_executable(silt_tests EXCLUDE_FROM_ALL)
  target_link_libraries(silt_tests PRIVATE silt_core GTest::gmock GTest::gtest_main hwy::hwy)
  target_compile_options(silt_tests PRIVATE -O0)
endif()

include(cmake/cuda.cmake)
include(cmake/downloads.cmake)
include(cmake/mlx.cmake)
include(cmake/install.cmake)
include(cmake/tools.cmake)

include(cmake/sources.cmake)
foreach(folder api backend backend/cpu backend/cuda backend/mlx backend/reference base chat cli document embedding
        engine export formats generate grammar graph hub image jinja learn models pocket qa render server tensor text
        tokenizer vision)
  add_subdirectory(src/${folder})
endforeach()
include(cmake/fuzz.cmake)
