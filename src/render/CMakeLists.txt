silt_sources(silt highlight.cpp markdown.cpp)
