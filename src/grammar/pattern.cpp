#include "grammar/pattern.h"

#include <algorithm>

#include "base/error.h"

namespace silt {
namespace {

constexpr int max_unrolled = 2000;  // rounds of repeats that hold an assertion

bool has_any(const Regex& regex, std::initializer_list<Regex::Kind> kinds) {
  return std::ranges::count(kinds, regex.kind) > 0 ||
         std::ranges::any_of(regex.parts, [&](const Regex& part) { return has_any(part, kinds); });
}

bool is_plain(const Regex& regex) {
  using enum Regex::Kind;
  return !has_any(regex, {start, end, boundary, lookahead, lookbehind, reference});
}

bool is_beyond_grammar(const Regex& regex) {
  if (regex.kind == Regex::Kind::lookbehind || regex.kind == Regex::Kind::reference) return true;
  const int rounds = regex.max == Grammar::unbounded ? regex.min : regex.max;
  return rounds > max_unrolled && !is_plain(regex);
}

bool ends_with_anchor(const Regex& regex) {
  if (regex.kind == Regex::Kind::choice) return std::ranges::all_of(regex.parts, ends_with_anchor);
  if (regex.kind == Regex::Kind::sequence) return !regex.parts.empty() && ends_with_anchor(regex.parts.back());
  return regex.kind == Regex::Kind::end;
}

bool needs_backtracking(const Regex& regex) {
  return is_beyond_grammar(regex) || std::ranges::any_of(regex.parts, needs_backtracking);
}

size_t size_of(const Regex& regex) {
  size_t size = 1 + regex.in_ecmascript.size() + regex.in_python.size();
  for (const Regex& part : regex.parts) size += size_of(part);
  return size;
}

// Compiles from right to left in continuation-passing style. An assertion then is an intersection with the rest of
// the text, or a choice among the rests by what came before.
class PatternCompiler {
 public:
  PatternCompiler(Grammar& grammar, Spelling spelling, Pattern::Use use)
      : grammar_(grammar),
        spelling_(spelling),
        use_(use),
        any_text_(grammar.repeat(any_character(grammar, spelling), 0, Grammar::unbounded)) {}

  Expr search(const Regex& regex) {
    has_boundary_ = has_any(regex, {Regex::Kind::boundary});
    const Rest match = compile(regex, anywhere(Expr::everything));
    const Expr margin = grammar_.sequence({any_character(grammar_, spelling_), any_text_});
    const Expr found = grammar_.choice({match[at_start], before(margin, match)[at_start]});
    // Any bytes may follow a match, which lets it absorb all other attempts. They must still spell characters.
    return ends_with_anchor(regex) ? found : grammar_.all_of({found, any_text_});
  }

 private:
  // What must follow, by what came before.
  enum Place : uint8_t { at_start, after_word, after_other };
  using Rest = std::array<Expr, 3>;

  static Rest anywhere(Expr rest) { return {rest, rest, rest}; }

  Expr word_character(bool negated) {
    const CodeRanges word = {{'0', '9'}, {'A', 'Z'}, {'_', '_'}, {'a', 'z'}};
    return character_in(grammar_, negated ? codes_outside(word) : word, spelling_);
  }

  Expr character(const Regex& regex) {
    const auto [known, is_new] = characters_.try_emplace({&regex, use_});
    if (!is_new) return known->second;
    const CodeRanges ranges = use_ == Pattern::Use::requiring   ? codes_in_both(regex.in_ecmascript, regex.in_python)
                              : use_ == Pattern::Use::excluding ? codes_in_either(regex.in_ecmascript, regex.in_python)
                                                                : regex.in_ecmascript;
    return known->second = character_in(grammar_, ranges, spelling_);
  }

  Expr plain(const Regex& regex) {
    if (regex.kind == Regex::Kind::character) return character(regex);
    if (regex.kind == Regex::Kind::repeat) return grammar_.repeat(plain(regex.parts[0]), regex.min, regex.max);
    std::vector<Expr> parts;
    parts.reserve(regex.parts.size());
    for (const Regex& part : regex.parts) parts.push_back(plain(part));
    if (regex.kind == Regex::Kind::choice) return grammar_.choice(parts);
    Expr result = Expr::empty;
    for (; !parts.empty(); parts.pop_back()) result = grammar_.sequence({parts.back(), result});
    return result;
  }

  Rest before(Expr part, const Rest& rest) {
    if (rest == anywhere(rest[at_start])) return anywhere(grammar_.sequence({part, rest[at_start]}));
    const auto ending = [&](bool other) {
      return grammar_.sequence({grammar_.all_of({part, grammar_.sequence({any_text_, word_character(other)})}),
                                rest[other ? after_other : after_word]});
    };
    const Expr some = grammar_.is_complete(part) ? grammar_.without(part, Expr::empty) : part;
    const Expr taken = rest[after_word] == rest[after_other] ? grammar_.sequence({some, rest[after_word]})
                                                             : grammar_.choice({ending(false), ending(true)});
    return grammar_.is_complete(part) ? either(anywhere(taken), rest) : anywhere(taken);
  }

  Rest either(Rest a, const Rest& b) {
    for (size_t place = 0; place < a.size(); ++place) a[place] = grammar_.choice({a[place], b[place]});
    return a;
  }

  Rest both(Rest a, const Rest& b, bool negated) {
    for (size_t place = 0; place < a.size(); ++place) {
      a[place] = negated ? grammar_.without(a[place], b[place]) : grammar_.all_of({a[place], b[place]});
    }
    return a;
  }

  Rest compile(const Regex& regex, Rest rest) {
    using enum Regex::Kind;
    if (is_plain(regex)) return before(plain(regex), rest);
    if (is_beyond_grammar(regex)) {
      if (use_ == Pattern::Use::excluding) return anywhere(Expr::nothing);
      return regex.kind == lookbehind ? rest : before(any_text_, rest);
    }
    if (regex.kind == start) return {rest[at_start], Expr::nothing, Expr::nothing};
    if (regex.kind == end) return both(rest, anywhere(Expr::empty), false);
    if (regex.kind == lookahead) return both(rest, look_ahead(regex), regex.negated);
    if (regex.kind == repeat) return repeated(regex, rest);
    if (regex.kind == boundary) {
      const Expr word = grammar_.sequence({word_character(false), Expr::everything});
      return both(rest, {word, grammar_.complement(word), word}, regex.negated);
    }
    if (regex.kind == choice) {
      Rest result = anywhere(Expr::nothing);
      for (const Regex& part : regex.parts) result = either(result, compile(part, rest));
      return result;
    }
    for (size_t index = regex.parts.size(); index-- > 0;) rest = compile(regex.parts[index], rest);
    return rest;
  }

  Rest look_ahead(const Regex& regex) {
    const Pattern::Use outer = use_;
    if (regex.negated && use_ != Pattern::Use::checking) {
      use_ = use_ == Pattern::Use::requiring ? Pattern::Use::excluding : Pattern::Use::requiring;
    }
    const Rest ahead = compile(regex.parts[0], anywhere(Expr::everything));
    use_ = outer;
    return ahead;
  }

  Rest repeated(const Regex& regex, const Rest& rest) {
    const auto round = [&](const Rest& next) {
      if (++unrolled_ > 5 * max_unrolled) fail("a pattern of the schema repeats its assertions too often; simplify it");
      return compile(regex.parts[0], next);
    };
    Rest result = rest;
    if (regex.max == Grammar::unbounded) {
      const Expr word = grammar_.declare(grammar_.is_complete(rest[after_word]), true);
      const Expr other = has_boundary_ ? grammar_.declare(grammar_.is_complete(rest[after_other]), true) : word;
      const bool start_differs = rest[at_start] != rest[after_other] || has_any(regex, {Regex::Kind::start});
      const Expr first = start_differs ? grammar_.declare(grammar_.is_complete(rest[at_start]), true) : other;
      result = either(rest, round({first, word, other}));
      grammar_.define(first, result[at_start]);
      grammar_.define(word, result[after_word]);
      grammar_.define(other, result[after_other]);
    } else {
      for (int count = regex.min; count < regex.max; ++count) result = either(rest, round(result));
    }
    for (int count = 0; count < regex.min; ++count) result = round(result);
    return result;
  }

  Grammar& grammar_;
  Spelling spelling_;
  Pattern::Use use_;
  Expr any_text_;
  std::map<std::pair<const Regex*, Pattern::Use>, Expr> characters_;
  bool has_boundary_ = false;
  int unrolled_ = 0;
};

}  // namespace

Pattern::Pattern(std::string_view source) : regex_(parse_regex(source)) {
  if (!needs_backtracking(regex_)) return;
  backtracking_ = Pcre::compile(source);
  if (!backtracking_) fail("the pattern {} is malformed or too large", printable(source));
}

Expr Pattern::compile(Grammar& grammar, Spelling spelling, Use use) const {
  return PatternCompiler(grammar, spelling, use).search(regex_);
}

size_t Pattern::size() const { return size_of(regex_); }

bool Pattern::is_found_in(Grammar& grammar, std::string_view text) const {
  if (backtracking_) return backtracking_->find(text).has_value();
  if (!for_checking_) for_checking_ = compile(grammar, Spelling::bare, Use::checking);
  return grammar.matches(*for_checking_, text);
}

}  // namespace silt
