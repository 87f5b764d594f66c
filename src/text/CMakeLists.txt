silt_sources(silt_core characters.cpp markdown.cpp sentences.cpp words.cpp)
silt_sources(silt_tests sentences_test.cpp words_test.cpp)
