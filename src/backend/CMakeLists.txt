silt_sources(silt_core devices.cpp ngrams.cpp sampling.cpp)
silt_sources(silt_tests
  backward_test.cpp batching_test.cpp encoder_ops_test.cpp forward_test.cpp image_ops_test.cpp kv_cache_test.cpp
  qwen4_ops_test.cpp sampling_test.cpp
  testing/qwen4_ops.cpp testing/rig.cpp testing/suite.cpp
)

# tests/planted_error.cpp replaces this object file, so it must define nothing else.
set_source_files_properties(devices.cpp TARGET_DIRECTORY silt_core PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
