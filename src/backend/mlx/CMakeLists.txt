silt_sources(silt_mlx
  attention.cpp delta_net.cpp experts.cpp indexer.cpp linear.cpp mlx_backend.cpp pages.cpp rows.cpp run.cpp streams.cpp
  encoder.cpp weights.cpp
)
silt_sources(silt_tests mlx_backend_test.cpp)
