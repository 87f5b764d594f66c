#include "grammar/pattern_syntax.h"

#include <utf8proc.h>

#include <cctype>
#include <charconv>

#include "base/error.h"
#include "text/characters.h"

namespace silt {
namespace {

constexpr size_t longest_pattern = 8000;
constexpr size_t max_code_ranges = 200'000;  // in all classes; \w has about 800
constexpr int deepest_group = 32;

Regex one_character(CodeRanges in_ecmascript, CodeRanges in_python) {
  return {.kind = Regex::Kind::character, .in_ecmascript = std::move(in_ecmascript), .in_python = std::move(in_python)};
}

Regex one_character(const CodeRanges& ranges) { return one_character(ranges, ranges); }

Regex other_character(const Regex& character) {
  return one_character(codes_outside(character.in_ecmascript), codes_outside(character.in_python));
}

bool is_single(const Regex& character) {
  return character.in_ecmascript.size() == 1 && character.in_ecmascript[0].first == character.in_ecmascript[0].second;
}

Regex shorthand_class(char letter) {
  if (letter == 'd') return one_character({{'0', '9'}}, *codes_with_property("Nd"));
  if (letter == 'w') {
    static const CodeRanges letters = codes_in_either(*codes_with_property("Xwd"), *codes_with_property("M"));
    return one_character({{'0', '9'}, {'A', 'Z'}, {'_', '_'}, {'a', 'z'}}, letters);
  }
  const CodeRanges spaces = {{'\t', '\r'},     {' ', ' '},       {0xA0, 0xA0},     {0x1680, 0x1680}, {0x2000, 0x200A},
                             {0x2028, 0x2029}, {0x202F, 0x202F}, {0x205F, 0x205F}, {0x3000, 0x3000}};
  return one_character(codes_in_either(spaces, {{0xFEFF, 0xFEFF}}),
                       codes_in_either(spaces, {{0x1C, 0x1F}, {0x85, 0x85}}));
}

// Recursive descent.
class RegexParser {
 public:
  explicit RegexParser(std::string_view pattern) : pattern_(pattern), rest_(pattern) {}

  Regex parse() {
    if (pattern_.size() > longest_pattern) refuse(text("more than {} bytes", longest_pattern));
    Regex result = alternatives(0);
    if (!rest_.empty()) refuse("an unmatched )");
    return result;
  }

 private:
  struct Flags {
    bool ignores_case = false;
    bool dot_takes_all = false;
  };

  [[noreturn]] void refuse(std::string_view what) const { fail("the pattern {} has {}", printable(pattern_), what); }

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

  std::string_view take_until(char end) {
    const std::string_view taken = rest_.substr(0, rest_.find(end));
    rest_.remove_prefix(taken.size());
    take_character();
    return taken;
  }

  std::optional<int> take_number(size_t max_digits, int base) {
    unsigned value = 0;
    const std::string_view digits = rest_.substr(0, max_digits);
    const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), value, base);
    rest_.remove_prefix(end - rest_.data());
    return error == std::errc() ? std::optional<int>(value) : std::nullopt;
  }

  void count_ranges(size_t count) {
    ranges_ += count;
    if (ranges_ > max_code_ranges) refuse("too many large character classes");
  }

  Regex alternatives(int depth) {
    if (depth > deepest_group) refuse(text("groups nested more than {} deep", deepest_group));
    Regex choice{.kind = Regex::Kind::choice};
    do {
      Regex& branch = choice.parts.emplace_back();
      while (!rest_.empty() && rest_[0] != '|' && rest_[0] != ')') branch.parts.push_back(repeated(atom(depth)));
    } while (take("|"));
    return choice;
  }

  Regex atom(int depth) {
    using Kind = Regex::Kind;
    if (take("(")) return group(depth);
    if (take("^") || take("\\A")) return {.kind = Kind::start};
    if (take("$") || take("\\Z") || take("\\z")) return {.kind = Kind::end};
    if (take("\\b")) return {.kind = Kind::boundary};
    if (take("\\B")) return {.kind = Kind::boundary, .negated = true};
    if (take("[")) return bracket();
    if (take(".")) {
      if (flags_.dot_takes_all) return one_character({{0, last_code}});
      return other_character(one_character({{'\n', '\n'}, {'\r', '\r'}, {0x2028, 0x2029}}, {{'\n', '\n'}}));
    }
    if (take("\\k<")) {
      take_until('>');
      return {.kind = Kind::reference};
    }
    if (rest_.size() > 1 && rest_[0] == '\\' && rest_[1] >= '1' && rest_[1] <= '9') {
      take_character();
      take_number(2, 10);
      return {.kind = Kind::reference};
    }
    if (rest_[0] == '*' || rest_[0] == '+' || rest_[0] == '?') refuse(text("a stray {}", rest_[0]));
    return with_other_case(member());
  }

  Regex group(int depth) {
    const Flags outer = flags_;
    Regex result;
    if (take("?P=")) {
      take_until(')');
      return {.kind = Regex::Kind::reference};
    }
    if (rest_.starts_with("?=") || rest_.starts_with("?!") || rest_.starts_with("?<=") || rest_.starts_with("?<!")) {
      take("?");
      result.kind = take("<") ? Regex::Kind::lookbehind : Regex::Kind::lookahead;
      result.negated = take_character() == '!';
    } else if (take("?<") || take("?P<")) {
      take_until('>');
    } else if (take("?")) {
      for (bool on = true; !take(":");) {
        const char32_t flag = take_character();
        if (flag == ')') return result;  // the flags hold until the enclosing group ends
        if (flag == '-') on = false;
        if (flag == 'i') flags_.ignores_case = on;
        if (flag == 's') flags_.dot_takes_all = on;
        if (std::u32string_view(U"-isu").find(flag) == std::u32string_view::npos) {
          refuse(text("the flag '{}', which is not supported", printable(to_utf8(flag))));
        }
      }
    }
    result.parts.push_back(alternatives(depth + 1));
    take_character();
    flags_ = outer;
    return result;
  }

  Regex repeated(Regex part) {
    Regex result{.kind = Regex::Kind::repeat, .max = Grammar::unbounded};
    if (const std::string_view before = rest_; take("{")) {
      const std::optional<int> min = take_number(9, 10);
      const std::optional<int> max = take(",") ? take_number(9, 10) : min;
      if ((!min && !max) || !take("}")) {  // a plain brace
        rest_ = before;
        return part;
      }
      result.min = min.value_or(0);
      result.max = max.value_or(result.max);
      if (result.min > result.max) refuse("counts that are out of order");
    } else if (take("+")) {
      result.min = 1;
    } else if (take("?")) {
      result.max = 1;
    } else if (!take("*")) {
      return part;
    }
    take("?");
    result.parts.push_back(std::move(part));
    return result;
  }

  Regex bracket() {
    const bool negated = take("^");
    Regex all = one_character({});
    const auto add = [&](const Regex& added) {
      all.in_ecmascript.insert(all.in_ecmascript.end(), added.in_ecmascript.begin(), added.in_ecmascript.end());
      all.in_python.insert(all.in_python.end(), added.in_python.begin(), added.in_python.end());
    };
    while (!take("]")) {
      const Regex first = member();
      add(first);
      if (!is_single(first) || rest_.starts_with("-]") || !take("-")) continue;
      const Regex last = member();
      add(last);
      if (is_single(last) && last.in_ecmascript < first.in_ecmascript) refuse("a range that is out of order");
      add(one_character({is_single(last) ? std::pair(first.in_ecmascript[0].first, last.in_ecmascript[0].first)
                                         : std::pair(U'-', U'-')}));
    }
    all = with_other_case(std::move(all));
    return negated ? other_character(all) : all;
  }

  // Large ranges are those of negated classes and of scripts without case.
  Regex with_other_case(Regex character) {
    if (!flags_.ignores_case) return character;
    CodeRanges others;
    for (const auto& [first, last] : character.in_ecmascript) {
      for (char32_t code = first; code <= last && last - first < 0x400; ++code) {
        count_ranges(1);
        const auto each = static_cast<int32_t>(code);
        for (const int32_t other : {utf8proc_tolower(each), utf8proc_toupper(each)}) {
          if (other != each && (other < 0x80) == (each < 0x80)) others.emplace_back(other, other);
        }
      }
    }
    return one_character(codes_in_either(character.in_ecmascript, others),
                         codes_in_either(character.in_python, others));
  }

  // A character, or an escape.
  Regex member() {
    const auto single = [](char32_t code) { return one_character({{code, code}}); };
    char32_t code = take_character();
    if (code != '\\') return single(code);
    code = take_character();
    if (code >= 0x80 || std::isalnum(static_cast<int>(code)) == 0) return single(code);
    const auto letter = static_cast<char>(code);
    if (const size_t at = std::string_view("bfnrtv").find(letter); at != std::string_view::npos) {
      return single(U"\b\f\n\r\t\v"[at]);
    }
    if (letter == '0') return single(take_number(2, 8).value_or(0));
    if (letter == 'c') return single(take_character() % 32);
    if (letter == 'u' || letter == 'x' || letter == 'U') return single(hexadecimal(letter));
    const auto lower = static_cast<char>(std::tolower(letter));
    if (std::string_view("dswp").find(lower) == std::string_view::npos) refuse(text("the unknown escape \\{}", letter));
    const Regex named = lower == 'p' ? property() : shorthand_class(lower);
    count_ranges(named.in_python.size());
    return letter == lower ? named : other_character(named);
  }

  char32_t hexadecimal(char letter) {
    const bool has_braces = take("{");
    const std::optional<int> code = take_number(has_braces || letter == 'U' ? 8 : letter == 'u' ? 4 : 2, 16);
    if (!code || static_cast<char32_t>(*code) > last_code || (has_braces && !take("}"))) {
      refuse(text("a malformed \\{}", letter));
    }
    if (const std::string_view before = rest_; *code >> 10 == 0xD800 >> 10 && take("\\u")) {
      const int low = take_number(4, 16).value_or(0);
      if (low >> 10 == 0xDC00 >> 10) return 0x10000 + ((*code & 0x3FF) << 10) + (low & 0x3FF);
      rest_ = before;
    }
    return *code;
  }

  Regex property() {
    const std::string name = take("{") ? std::string(take_until('}')) : to_utf8(take_character());
    const std::optional<CodeRanges> ranges = codes_with_property(name);
    if (!ranges) refuse(text("the unknown property '{}'", printable(name)));
    return one_character(*ranges);
  }

  std::string_view pattern_;
  std::string_view rest_;
  Flags flags_;
  size_t ranges_ = 0;
};

}  // namespace

Regex parse_regex(std::string_view pattern) { return RegexParser(pattern).parse(); }

}  // namespace silt
