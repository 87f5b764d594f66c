silt_sources(silt_core export.cpp model_folder.cpp staging.cpp widen.cpp)
