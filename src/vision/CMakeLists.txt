silt_sources(silt_core tiling.cpp tower.cpp tower_config.cpp tower_files.cpp tower_inputs.cpp)
