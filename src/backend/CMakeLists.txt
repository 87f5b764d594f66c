silt_sources(silt_core devices.cpp ngrams.cpp sampling.cpp)
silt_sources(silt_tests
  backward_test.cpp batching_test.cpp forward_test.cpp qwen4_ops_test.cpp sampling_test.cpp
  testing/qwen4_ops.cpp testing/rig.cpp testing/suite.cpp
)
