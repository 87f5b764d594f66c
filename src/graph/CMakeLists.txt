silt_sources(silt_core backward.cpp fuse.cpp graph.cpp memory_plan.cpp ops.cpp)
