silt_sources(silt_core fact.cpp neurons.cpp pocket_file.cpp)
