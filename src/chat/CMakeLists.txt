silt_sources(silt_core chat_template.cpp reply_grammar.cpp reply_parser.cpp reply_reader.cpp tool_calls.cpp)
silt_sources(silt_tests reply_parser_test.cpp reply_reader_test.cpp)
