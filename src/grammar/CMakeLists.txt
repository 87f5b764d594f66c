silt_sources(silt_core code_ranges.cpp collections.cpp decimal.cpp derivatives.cpp grammar.cpp json_grammar.cpp numbers.cpp
             pattern.cpp pattern_syntax.cpp pcre.cpp schema.cpp shapes.cpp string_formats.cpp token_filter.cpp validation.cpp)
silt_sources(silt_tests grammar_test.cpp)
