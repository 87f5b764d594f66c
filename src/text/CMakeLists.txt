silt_sources(silt_core characters.cpp words.cpp)
silt_sources(silt_tests words_test.cpp)
