// Sets of characters, and the grammar of the bytes that write one of them.
#pragma once

#include "grammar/grammar.h"

namespace silt {

enum class Spelling : uint8_t {
  json,  // inside a JSON string
  bare,  // as UTF-8
};

inline constexpr char32_t last_code = 0x10FFFF;

// Code points, as ranges with both ends. The results below are sorted and do not overlap; arguments need not be.
using CodeRanges = std::vector<std::pair<char32_t, char32_t>>;

CodeRanges codes_outside(CodeRanges ranges);
CodeRanges codes_in_either(CodeRanges a, const CodeRanges& b);
CodeRanges codes_in_both(const CodeRanges& a, const CodeRanges& b);

// Those of \p{name}, if there is such a Unicode property.
std::optional<CodeRanges> codes_with_property(std::string_view name);

// In JSON, any character but printable ASCII may also be a \u escape.
Expr character_in(Grammar& grammar, const CodeRanges& ranges, Spelling spelling);

inline Expr any_character(Grammar& grammar, Spelling spelling) {
  return character_in(grammar, {{0, last_code}}, spelling);
}

// The text in each of its spellings.
Expr spelled_text(Grammar& grammar, std::string_view text, Spelling spelling);

}  // namespace silt
