silt_sources(silt_core embedder.cpp encoder_input.cpp pooler.cpp)
