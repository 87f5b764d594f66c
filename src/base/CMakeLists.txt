silt_sources(silt_core
  error.cpp file.cpp output_file.cpp signal_watch.cpp spelling.cpp system.cpp system_linux.cpp system_macos.cpp thread_pool.cpp
)
silt_sources(silt_tests thread_pool_test.cpp)
