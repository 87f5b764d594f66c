silt_sources(silt_core
  appendix.cpp gguf.cpp gguf_writer.cpp json.cpp json_value.cpp metadata.cpp mlx.cpp model_file.cpp output_tensor.cpp
  safetensors.cpp
)
silt_sources(silt_tests gguf_test.cpp safetensors_test.cpp)
silt_sources(silt_fuzz_objects gguf_fuzz.cpp safetensors_fuzz.cpp)
