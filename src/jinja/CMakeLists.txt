silt_sources(silt_core
  arithmetic.cpp budget.cpp builtins.cpp expression_parser.cpp filters.cpp json.cpp lexer.cpp parser.cpp print.cpp
  template.cpp text.cpp value.cpp
)
silt_sources(silt_tests template_test.cpp)
silt_sources(silt_fuzz_objects jinja_fuzz.cpp)
