// Judges JSON texts for test_schemas.py. Each line has a `schema` and `texts`. Its reply says for each text whether
// the grammar can write it, with keys in any order, and whether the validator passes it.
#include <iostream>

#include "grammar/json_grammar.h"

int main() {
  using namespace silt;
  for (std::string line; std::getline(std::cin, line);) {
    const JsonValue request = JsonValue::parse(line, "the request");
    Schema schema(request["schema"]);
    Grammar grammar;
    const Expr start = JsonGrammar(grammar, schema, JsonGrammar::Order::any).value({{&schema.root()}});
    JsonValue verdicts = JsonValue::array();
    for (const JsonValue& written : request["texts"].items()) {
      const bool is_valid = !schema.find_fault(JsonValue::parse(written.string(), "a text"));
      verdicts.append(JsonValue::array({grammar.matches(start, written.string()), is_valid}));
    }
    std::cout << verdicts.dump() << '\n';
  }
}
