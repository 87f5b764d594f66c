silt_sources(silt_core
  appendix.cpp conversion.cpp float_modules.cpp gguf.cpp gguf_writer.cpp integer_modules.cpp json.cpp json_value.cpp
  lazy_tensor.cpp metadata.cpp mlx.cpp model_file.cpp module_tensors.cpp output_tensor.cpp safetensors.cpp
)
silt_sources(silt_tests gguf_test.cpp safetensors_test.cpp)
silt_sources(silt_fuzz_objects gguf_fuzz.cpp safetensors_fuzz.cpp)
