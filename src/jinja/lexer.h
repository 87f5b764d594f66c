// Cuts a template into tokens, with Jinja's trim_blocks and lstrip_blocks set.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace silt::jinja {

struct Token {
  enum class Type : uint8_t { data, open_output, open_statement, close, name, string, number, symbol, end };

  Type type;
  std::string text;  // a string's is unescaped
  int line;
};

// The last token is of type `end`. After a failure `line` is where it was.
std::vector<Token> tokenize(std::string_view source, int& line);

}  // namespace silt::jinja
