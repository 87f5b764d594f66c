// Characters and regular expressions, as the grammar of the text that writes them.
#pragma once

#include "grammar/grammar.h"

namespace silt {

enum class Spelling : uint8_t {
  json,  // inside a JSON string
  bare,  // as they are
};

// Sets of code points, as ranges with both ends.
using CodeRanges = std::vector<std::pair<char32_t, char32_t>>;

// One character that is not in `excluded`.
Expr character_except(Grammar& grammar, const CodeRanges& excluded, Spelling spelling);

// Texts in which JSON Schema finds the pattern; bare ones have a single line. Fails, naming it, for what is not
// regular.
Expr compile_pattern(Grammar& grammar, std::string_view pattern, Spelling spelling);

}  // namespace silt
