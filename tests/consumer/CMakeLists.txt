# A project of a user's, which test_install.py builds against the installed library.
cmake_minimum_required(VERSION 3.25)
project(consumer C)
find_package(silt REQUIRED)
add_executable(ask ask.c)
target_link_libraries(ask PRIVATE silt::silt)
