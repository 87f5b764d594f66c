silt_sources(silt_library api.cpp)
