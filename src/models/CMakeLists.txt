silt_sources(silt_core
  bert.cpp blocks.cpp config.cpp draft_network.cpp embedding_config.cpp encoder.cpp fingerprint.cpp llama.cpp loadable.cpp
  model.cpp mtp_head.cpp qwen35.cpp qwen4.cpp rope.cpp weights.cpp
)
silt_sources(silt_tests blocks_test.cpp)
