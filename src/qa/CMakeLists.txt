silt_sources(silt_core agreement.cpp receipt.cpp soundness.cpp)
