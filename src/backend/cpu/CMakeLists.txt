silt_sources(silt_core
  attention.cpp attention_backward.cpp cpu_backend.cpp delta_kernels.cpp delta_net.cpp delta_net_backward.cpp
  experts.cpp float_kernels.cpp indexer.cpp kv_cache.cpp linear.cpp linear_backward.cpp matrix.cpp memory.cpp packed_kernels.cpp
  encoder.cpp pocket.cpp rows.cpp streams.cpp vector_kernels.cpp
)
silt_sources(silt_tests cpu_backend_test.cpp)

# A fused multiply-add that the compiler chose in one kernel and not in its twin would change a row's bits.
set_source_files_properties(delta_kernels.cpp float_kernels.cpp packed_kernels.cpp vector_kernels.cpp
                            TARGET_DIRECTORY silt_core PROPERTIES COMPILE_OPTIONS -ffp-contract=off)
