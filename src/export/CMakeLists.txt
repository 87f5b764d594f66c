silt_sources(silt_core export.cpp model_folder.cpp rewrite.cpp staging.cpp widen.cpp)
