#include "grammar/pattern.h"

#include <algorithm>
#include <cctype>
#include <charconv>

#include "base/error.h"
#include "text/characters.h"

namespace silt {
namespace {

constexpr char32_t last_code = 0x10FFFF;
constexpr size_t longest_pattern = 2000;
constexpr int deepest_group = 32;

CodeRanges complement(CodeRanges ranges) {
  std::ranges::sort(ranges);
  CodeRanges rest;
  char32_t next = 0;
  for (const auto& [first, last] : ranges) {
    if (first > next) rest.emplace_back(next, first - 1);
    next = std::max<char32_t>(next, last + 1);
  }
  if (next <= last_code) rest.emplace_back(next, last_code);
  return rest;
}

// Splits the range until each of its bytes varies on its own.
void add_utf8(Grammar& grammar, char32_t first, char32_t last, std::vector<Expr>& options) {
  const auto split_after = [&](char32_t code) {
    add_utf8(grammar, first, code, options);
    add_utf8(grammar, code + 1, last, options);
  };
  for (const char32_t edge : {0x7FFU, 0xD7FFU, 0xDFFFU, 0xFFFFU}) {
    if (first <= edge && edge < last) return split_after(edge);
  }
  if (first >= 0xD800 && last <= 0xDFFF) return;
  for (const char32_t tail : {0x3FU, 0xFFFU, 0x3FFFFU}) {
    if ((first | tail) == (last | tail)) break;
    if ((first & tail) != 0) return split_after(first | tail);
    if ((last & tail) != tail) return split_after((last & ~tail) - 1);
  }
  const std::string low = to_utf8(first);
  const std::string high = to_utf8(last);
  Expr encoded = Expr::empty;
  for (size_t at = low.size(); at-- > 0;) encoded = grammar.sequence({grammar.range(low[at], high[at]), encoded});
  options.push_back(encoded);
}

Expr character_in(Grammar& grammar, const CodeRanges& ranges, Spelling spelling) {
  constexpr std::string_view escaped = "\"\\\b\f\n\r\t";
  constexpr std::string_view escapes = "\"\\bfnrt";
  std::vector<Expr> options;
  std::bitset<256> plain;
  std::string after_backslash;
  for (const auto& [first, last] : ranges) {
    for (char32_t code = first; code <= std::min<char32_t>(last, 0x7F); ++code) {
      const size_t escape = escaped.find(static_cast<char>(code));
      if (spelling == Spelling::json && escape != std::string_view::npos) {
        after_backslash += escapes[escape];
      } else if (code >= 0x20 || escape != std::string_view::npos) {
        plain.set(code);
      }
    }
    if (last >= 0x80) add_utf8(grammar, std::max<char32_t>(first, 0x80), last, options);
  }
  options.push_back(grammar.bytes(plain));
  options.push_back(grammar.sequence({grammar.literal("\\"), grammar.one_of(after_backslash)}));
  return grammar.choice(options);
}

// Dialects differ on what \d, \s and \w hold beyond ASCII, so neither they nor their opposites get any of it.
class PatternReader {
 public:
  PatternReader(Grammar& grammar, std::string_view pattern, Spelling spelling)
      : grammar_(grammar), pattern_(pattern), rest_(pattern), spelling_(spelling) {}

  Expr read() {
    if (pattern_.size() > longest_pattern) refuse(text("more than {} bytes", longest_pattern));
    const Expr result = alternatives(0);
    if (!rest_.empty()) refuse("an unmatched )");
    return result;
  }

 private:
  [[noreturn]] void refuse(std::string_view what) const {
    fail("the pattern {} has {}, which is not supported", printable(pattern_), what);
  }

  bool take(std::string_view word) {
    if (!rest_.starts_with(word)) return false;
    rest_.remove_prefix(word.size());
    return true;
  }

  char32_t take_character() {
    if (rest_.empty()) refuse("an open end");
    const Character character = character_at(rest_, 0);
    rest_.remove_prefix(character.size);
    return character.code;
  }

  std::optional<int> take_number(size_t max_digits, int base) {
    unsigned value = 0;
    const std::string_view digits = rest_.substr(0, max_digits);
    const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), value, base);
    rest_.remove_prefix(end - rest_.data());
    return error == std::errc() ? std::optional<int>(value) : std::nullopt;
  }

  Expr except(CodeRanges excluded) {
    if (spelling_ == Spelling::bare) excluded.emplace_back('\n', '\n');
    return character_except(grammar_, excluded, spelling_);
  }

  Expr any() { return except({{'\n', '\n'}, {'\r', '\r'}, {0x2028, 0x2029}}); }
  bool at_branch_end() const { return rest_.empty() || rest_[0] == '|' || rest_[0] == ')'; }

  Expr alternatives(int depth) {
    if (depth > deepest_group) refuse("deeply nested groups");
    const Expr margin = depth == 0 ? grammar_.repeat(any(), 0, Grammar::unbounded) : Expr::empty;
    std::vector<Expr> options;
    do {
      std::vector<Expr> parts{depth == 0 && take("^") ? Expr::empty : margin};
      Expr branch = margin;
      while (!at_branch_end()) {
        if (depth == 0 && take("$")) {
          if (!at_branch_end()) refuse("a $ before its end");
          branch = Expr::empty;
        } else {
          parts.push_back(repeated(atom(depth)));
        }
      }
      for (; !parts.empty(); parts.pop_back()) branch = grammar_.sequence({parts.back(), branch});
      options.push_back(branch);
    } while (take("|"));
    return grammar_.choice(options);
  }

  Expr atom(int depth) {
    if (take("(")) {
      if (take("?") && !take(":")) refuse("a lookaround, a flag or a named group");
      const Expr group = alternatives(depth + 1);
      take_character();
      return group;
    }
    if (take(".")) return any();
    if (take("[")) return bracket();
    if (std::string_view("^$*+?").find(rest_[0]) != std::string_view::npos) refuse(text("a stray {}", rest_[0]));
    return except(complement(member()));
  }

  Expr repeated(Expr part) {
    int least = 0;
    int most = Grammar::unbounded;
    if (take("{")) {
      const std::optional<int> count = take_number(6, 10);
      least = count.value_or(0);
      most = take(",") ? take_number(6, 10).value_or(most) : least;
      if (!count || !take("}")) refuse("a { without counts");
    } else if (take("+")) {
      least = 1;
    } else if (take("?")) {
      most = 1;
    } else if (!take("*")) {
      return part;
    }
    take("?");
    return grammar_.repeat(part, least, most);
  }

  Expr bracket() {
    const bool negated = take("^");
    CodeRanges ranges;
    while (!take("]")) {
      CodeRanges added = member();
      if (is_single(added) && !rest_.starts_with("-]") && take("-")) {
        const CodeRanges end = member();
        if (!is_single(end) || end[0].first < added[0].first) refuse("a range that is out of order");
        added[0].second = end[0].first;
      } else if (negated && !is_single(added)) {
        added.emplace_back(0x80, last_code);
      }
      ranges.insert(ranges.end(), added.begin(), added.end());
    }
    return except(negated ? ranges : complement(ranges));
  }

  static bool is_single(const CodeRanges& ranges) { return ranges.size() == 1 && ranges[0].first == ranges[0].second; }

  // A character, or an escape.
  CodeRanges member() {
    char32_t code = take_character();
    if (code != '\\') return {{code, code}};
    code = take_character();
    if (code >= 0x80 || std::isalnum(static_cast<int>(code)) == 0) return {{code, code}};
    const auto letter = static_cast<char>(code);
    if (const size_t at = std::string_view("fnrtv").find(letter); at != std::string_view::npos) {
      return {{U"\f\n\r\t\v"[at], U"\f\n\r\t\v"[at]}};
    }
    if (letter == 'u' || letter == 'x') {
      if (const std::optional<int> value = take_number(letter == 'u' ? 4 : 2, 16)) return {{*value, *value}};
    }
    CodeRanges ranges;
    if (std::tolower(letter) == 'd') ranges = {{'0', '9'}};
    if (std::tolower(letter) == 's') ranges = {{'\t', '\r'}, {' ', ' '}};
    if (std::tolower(letter) == 'w') ranges = {{'0', '9'}, {'A', 'Z'}, {'_', '_'}, {'a', 'z'}};
    if (ranges.empty()) refuse(text("the escape \\{}", letter));
    if (std::islower(letter) != 0) return ranges;
    ranges.emplace_back(0x80, last_code);
    return complement(ranges);
  }

  Grammar& grammar_;
  std::string_view pattern_;
  std::string_view rest_;
  Spelling spelling_;
};

}  // namespace

Expr character_except(Grammar& grammar, const CodeRanges& excluded, Spelling spelling) {
  return character_in(grammar, complement(excluded), spelling);
}

Expr compile_pattern(Grammar& grammar, std::string_view pattern, Spelling spelling) {
  return PatternReader(grammar, pattern, spelling).read();
}

}  // namespace silt
