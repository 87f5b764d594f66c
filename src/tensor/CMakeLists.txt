silt_sources(silt_core matrix.cpp tensor.cpp quant/blocks.cpp quant/quantize.cpp)
silt_sources(silt_tests half_test.cpp)
