silt_sources(silt_core export.cpp staging.cpp widen.cpp)
