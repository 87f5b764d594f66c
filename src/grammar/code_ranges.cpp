#include "grammar/code_ranges.h"

#include <algorithm>
#include <mutex>

#include "base/error.h"
#include "grammar/pcre.h"
#include "text/characters.h"

namespace silt {
namespace {

const CodeRanges scalar_values = {{0, 0xD7FF}, {0xE000, last_code}};

// Ranges of numbers as sequences of digits that vary independently, gathered in a trie.
class DigitTrie {
 public:
  using Digit = std::function<Expr(size_t place, char32_t first, char32_t last)>;

  // `shifts` has the number of bits after each digit.
  void add(char32_t first, char32_t last, std::span<const int> shifts, const Digit& digit, size_t place = 0) {
    if (place == shifts.size()) return;
    const int shift = shifts[place];
    const char32_t tail = (1U << shift) - 1;
    const auto descend = [&](char32_t low, char32_t high) {
      children_[digit(place, low >> shift, high >> shift)].add(low & tail, high & tail, shifts, digit, place + 1);
    };
    while (first <= last) {
      const bool is_whole = (first & tail) == 0 && (first | tail) <= last;
      const char32_t end = is_whole ? ((last + 1) & ~tail) - 1 : std::min<char32_t>(first | tail, last);
      descend(first, end);
      first = end + 1;
    }
  }

  Expr build(Grammar& grammar) const {
    std::vector<Expr> options;
    options.reserve(children_.size());
    for (const auto& [digit, rest] : children_) {
      options.push_back(rest.children_.empty() ? digit : grammar.sequence({digit, rest.build(grammar)}));
    }
    return grammar.choice(options);
  }

 private:
  std::map<Expr, DigitTrie> children_;
};

Expr utf8_beyond_ascii(Grammar& grammar, const CodeRanges& ranges) {
  static constexpr std::array shifts = {18, 12, 6, 0};
  static constexpr std::array<char32_t, 4> firsts = {0x80, 0x800, 0x10000, last_code + 1};
  DigitTrie trie;
  for (size_t size = 2; size <= 4; ++size) {
    const auto byte = [&](size_t place, char32_t first, char32_t last) {
      const unsigned marker = place == 0 ? 0xFF00U >> size & 0xFF : 0x80;
      return grammar.range(marker | first, marker | last);
    };
    for (const auto& [first, last] : codes_in_both(ranges, {{firsts[size - 2], firsts[size - 1] - 1}})) {
      trie.add(first, last, std::span(shifts).last(size), byte);
    }
  }
  return trie.build(grammar);
}

// What follows \u: four hexadecimal digits, or a surrogate pair.
Expr hexadecimal_escape(Grammar& grammar, const CodeRanges& ranges) {
  const auto hex = [&](size_t /*place*/, char32_t first, char32_t last) {
    const auto some = [&](std::string_view digits) { return std::string(digits.substr(first, last - first + 1)); };
    return grammar.one_of(some("0123456789abcdef") + some("0123456789ABCDEF"));
  };
  // Each half of a pair has ten bits, in three digits after the d.
  const auto paired = [&](size_t place, char32_t first, char32_t last) {
    if (place % 3 != 0) return hex(place, first, last);
    const char32_t offset = place == 0 ? 0x8 : 0xC;
    return grammar.sequence(
        {grammar.literal(place == 0 ? "" : "\\u"), grammar.one_of("dD"), hex(place, first + offset, last + offset)});
  };
  DigitTrie trie;
  for (const auto& [first, last] : codes_in_both(ranges, {{0, 0x1F}, {0x7F, 0xFFFF}})) {
    trie.add(first, last, std::array{12, 8, 4, 0}, hex);
  }
  for (const auto& [first, last] : codes_in_both(ranges, {{0x10000, last_code}})) {
    trie.add(first - 0x10000, last - 0x10000, std::array{18, 14, 10, 8, 4, 0}, paired);
  }
  return trie.build(grammar);
}

std::string all_characters() {
  std::string all;
  for (const auto& [first, last] : scalar_values) {
    for (char32_t code = first; code <= last; ++code) all += to_utf8(code);
  }
  return all;
}

}  // namespace

CodeRanges codes_outside(CodeRanges ranges) {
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

CodeRanges codes_in_either(CodeRanges a, const CodeRanges& b) {
  a.insert(a.end(), b.begin(), b.end());
  return codes_outside(codes_outside(std::move(a)));
}

CodeRanges codes_in_both(const CodeRanges& a, const CodeRanges& b) {
  return codes_outside(codes_in_either(codes_outside(a), codes_outside(b)));
}

// PCRE2 has no call that lists them, so it searches a text of all characters, once for each name.
std::optional<CodeRanges> codes_with_property(std::string_view name) {
  static std::mutex mutex;
  static std::map<std::string, CodeRanges> known;
  std::string key = ascii_lower(name);  // Unicode's loose matching, which leaves finitely many names
  std::erase_if(key, [](char letter) { return letter == '_' || letter == '-' || is_space(letter); });
  if (key.find_first_not_of("abcdefghijklmnopqrstuvwxyz=") != std::string::npos) return {};
  {
    const std::lock_guard lock(mutex);
    if (const auto found = known.find(key); found != known.end()) return found->second;
  }
  const std::optional<Pcre> run = Pcre::compile(text("\\p{{{}}}++", key));
  if (!run) return {};
  const std::string all = all_characters();
  CodeRanges ranges;
  for (size_t at = 0; const std::optional<std::string_view> found = run->find(all, at);) {
    ranges.emplace_back(character_at(*found, 0).code, character_before(*found, found->size()).code);
    at = found->data() + found->size() - all.data();
  }
  const std::lock_guard lock(mutex);
  return known[key] = ranges;
}

Expr character_in(Grammar& grammar, const CodeRanges& ranges, Spelling spelling) {
  constexpr std::string_view escaped = "\"\\\b\f\n\r\t/";
  constexpr std::string_view escapes = "\"\\bfnrt/";
  ByteSet plain;
  std::string after_backslash;
  bool is_printable = true;
  for (const auto& [first, last] : ranges) {
    is_printable = is_printable && first >= 0x20 && last < 0x7F;
    for (char32_t code = first; code <= std::min<char32_t>(last, 0x7F); ++code) {
      plain[code] = spelling == Spelling::bare || (code >= 0x20 && code != '"' && code != '\\');
      if (const size_t at = escaped.find(static_cast<char>(code)); at != escaped.npos) after_backslash += escapes[at];
    }
  }
  Expr direct = grammar.bytes(plain);
  Expr escape = grammar.one_of(after_backslash);
  if (!is_printable) {
    const CodeRanges valid = codes_in_both(ranges, scalar_values);
    direct = grammar.choice({direct, utf8_beyond_ascii(grammar, valid)});
    if (spelling == Spelling::json) {
      escape = grammar.choice({escape, grammar.sequence({grammar.literal("u"), hexadecimal_escape(grammar, valid)})});
    }
  }
  if (spelling == Spelling::bare) return direct;
  return grammar.choice({direct, grammar.sequence({grammar.literal("\\"), escape})});
}

Expr spelled_text(Grammar& grammar, std::string_view text, Spelling spelling) {
  if (spelling == Spelling::bare) return grammar.literal(text);
  Expr result = Expr::empty;
  while (!text.empty()) {
    const Character last = character_before(text, text.size());
    result = grammar.sequence({character_in(grammar, {{last.code, last.code}}, spelling), result});
    text.remove_suffix(last.size);
  }
  return result;
}

}  // namespace silt
