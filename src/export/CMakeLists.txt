silt_sources(silt_core
  base_gguf.cpp export.cpp gguf_settings.cpp gguf_tensors.cpp model_folder.cpp projector.cpp rewrite.cpp
  staging.cpp system_prompt.cpp widen.cpp
)
