silt_sources(silt_core matrix.cpp tensor.cpp quant/blocks.cpp quant/iq3_grid.cpp)
silt_sources(silt_tests half_test.cpp)
