silt_sources(silt_core grammar.cpp json_grammar.cpp numbers.cpp pattern.cpp schema.cpp token_filter.cpp)
silt_sources(silt_tests grammar_test.cpp)
