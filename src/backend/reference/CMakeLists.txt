silt_sources(silt_core
  attention.cpp delta_net.cpp encoder.cpp experts.cpp linear.cpp reference_backend.cpp rows.cpp streams.cpp
)
silt_sources(silt_tests gradient_test.cpp)
