// A schema's regular expression, as the grammar of the texts in which it is found.
#pragma once

#include "grammar/pattern_syntax.h"
#include "grammar/pcre.h"

namespace silt {

class Pattern {
 public:
  // What to do where dialects differ, and about parts that no grammar follows.
  enum class Use : uint8_t {
    checking,   // as ECMA-262 has it
    requiring,  // only characters that match in every dialect; those parts match anything
    excluding,  // characters that match in any dialect; those parts never match
  };

  // Fails, naming the cause, for a pattern that is malformed or too large.
  explicit Pattern(std::string_view source);

  // The result may have dead ends.
  Expr compile(Grammar& grammar, Spelling spelling, Use use) const;

  // Every call must pass the same grammar.
  bool is_found_in(Grammar& grammar, std::string_view text) const;

  size_t size() const;  // in parts and ranges of characters

 private:
  Regex regex_;
  std::optional<Pcre> backtracking_;  // if it has parts that no grammar follows
  mutable std::optional<Expr> for_checking_;
};

}  // namespace silt
