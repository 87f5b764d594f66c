// Parses the regular expressions of JSON Schema: ECMA-262's, with the spellings that Python and Rust add.
#pragma once

#include "grammar/code_ranges.h"

namespace silt {

struct Regex {
  enum class Kind : uint8_t {
    character,
    sequence,
    choice,
    repeat,
    start,
    end,
    boundary,    // \b, or negated \B
    lookahead,   // may be negated
    lookbehind,  // this and the next are parsed, but no grammar follows them
    reference,
  };

  Kind kind = Kind::sequence;
  std::vector<Regex> parts;
  bool negated = false;
  int min = 0;  // of a repeat
  int max = 0;
  // Of a character. Dialects differ on what \d, \s, \w and the dot hold beyond ASCII.
  CodeRanges in_ecmascript;
  CodeRanges in_python;
};

// Fails, naming the cause, for a pattern that is malformed or too large.
Regex parse_regex(std::string_view pattern);

}  // namespace silt
