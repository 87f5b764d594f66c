silt_sources(silt_core bpe.cpp folder.cpp gguf.cpp steps.cpp tokenizer.cpp wordpiece.cpp)
silt_sources(silt_tests tokenizer_test.cpp)
