silt_sources(silt_core
  call_parser.cpp call_tags.cpp chat_template.cpp json_repair.cpp reply_grammar.cpp reply_parser.cpp reply_reader.cpp
  tool_calls.cpp
)
silt_sources(silt_tests json_repair_test.cpp reply_grammar_test.cpp reply_parser_test.cpp reply_reader_test.cpp)
