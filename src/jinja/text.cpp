#include "jinja/text.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "base/error.h"
#include "text/characters.h"

namespace silt::jinja {
namespace {

constexpr size_t npos = std::string_view::npos;

void check_size(size_t size) {
  if (size > max_text_bytes) fail("a text is longer than the limit of {}", human_bytes(max_text_bytes));
}

template <class Predicate>
size_t skip_forward(std::string_view bytes, size_t at, Predicate skips) {
  while (at < bytes.size()) {
    Budget::spend(1);
    const Character next = character_at(bytes, at);
    if (!skips(next.code)) break;
    at += next.size;
  }
  return at;
}

template <class Predicate>
size_t skip_backward(std::string_view bytes, size_t end, Predicate skips) {
  while (end > 0) {
    Budget::spend(1);
    const Character previous = character_before(bytes, end);
    if (!skips(previous.code)) break;
    end -= previous.size;
  }
  return end;
}

bool is_line_break(char32_t code) {
  return std::u32string_view(U"\n\r\v\f\x1c\x1d\x1e\x85\u2028\u2029").find(code) != npos;
}

utf8proc_category_t category(char32_t code) { return utf8proc_category(static_cast<utf8proc_int32_t>(code)); }

bool is_cased(char32_t code) {
  return category(code) >= UTF8PROC_CATEGORY_LU && category(code) <= UTF8PROC_CATEGORY_LT;
}

bool is_case_ignorable(char32_t code) {
  const utf8proc_category_t kind = category(code);
  return kind == UTF8PROC_CATEGORY_MN || kind == UTF8PROC_CATEGORY_ME || kind == UTF8PROC_CATEGORY_CF ||
         kind == UTF8PROC_CATEGORY_LM || kind == UTF8PROC_CATEGORY_SK ||
         std::u32string_view(U"'.:·‘’").find(code) != npos;
}

// Unicode's Final_Sigma condition, for the character between `begin` and `end`.
bool ends_word(std::string_view bytes, size_t begin, size_t end) {
  begin = skip_backward(bytes, begin, is_case_ignorable);
  end = skip_forward(bytes, end, is_case_ignorable);
  return begin > 0 && is_cased(character_before(bytes, begin).code) &&
         (end == bytes.size() || !is_cased(character_at(bytes, end).code));
}

// A letter such as ß, whose capital is several letters, also folds to several.
Replacement upper_character(char32_t code) {
  if (category(code) == UTF8PROC_CATEGORY_LU) return {};
  std::array<utf8proc_int32_t, 4> folded{};
  const auto letter = static_cast<utf8proc_int32_t>(code);
  const auto count = utf8proc_decompose_char(letter, folded.data(), folded.size(), UTF8PROC_CASEFOLD, nullptr);
  if (count <= 1) return to_utf8(utf8proc_toupper(letter));
  std::string capitals;
  for (int index = 0; index < count; ++index) capitals += to_utf8(utf8proc_toupper(folded.at(index)));
  return capitals;
}

Replacement lower_character(char32_t code) {
  return code == U'İ' ? "i\u0307" : to_utf8(utf8proc_tolower(static_cast<utf8proc_int32_t>(code)));
}

void append_lower(Text& result, const Text& input, size_t at) {
  for (size_t end = at; at < input.size(); at = end) {
    Budget::spend(1);
    const Character next = character_at(input.bytes(), at);
    end += next.size;
    const bool final_sigma = next.code == U'Σ' && ends_word(input.bytes(), at, end);
    result.append(final_sigma ? "ς" : *lower_character(next.code), input.origin(at));
  }
}

}  // namespace

size_t Text::origin_end(size_t at) const { return std::min(origins_.find_first_not_of(origins_[at], at), size()); }

void Text::append(std::string_view bytes, Origin origin) {
  check_size(size() + bytes.size());
  bytes_ += bytes;
  origins_.append(bytes.size(), static_cast<char>(origin));
}

void Text::append(const Text& other, size_t begin, size_t end) {
  const size_t count = std::min(end, other.size()) - begin;
  check_size(size() + count);
  bytes_.append(other.bytes_, begin, count);
  origins_.append(other.origins_, begin, count);
}

Text Text::part(size_t begin, size_t end) const {
  Text result;
  result.append(*this, begin, end);
  return result;
}

Text translate(const Text& input, Replacement (*replace)(char32_t)) {
  Budget::spend(input.size() / 4);
  Text result;
  size_t copied = 0;
  for (size_t at = 0; at < input.size();) {
    const Character next = character_at(input.bytes(), at);
    if (const Replacement replacement = replace(next.code)) {
      result.append(input, copied, at);
      result.append(*replacement, input.origin(at));
      copied = at + next.size;
    }
    at += next.size;
  }
  result.append(input, copied);
  return result;
}

size_t find(std::string_view haystack, std::string_view needle, size_t from) {
  if (needle.empty()) return from;
  const void* match = memmem(haystack.data() + from, haystack.size() - from, needle.data(), needle.size());
  const size_t at = match ? static_cast<size_t>(static_cast<const char*>(match) - haystack.data()) : npos;
  Budget::scan(std::min(at, haystack.size()) - from + needle.size());
  return at;
}

size_t count_characters(std::string_view bytes) {
  Budget::scan(bytes.size());
  return bytes.size() - static_cast<size_t>(std::ranges::count_if(bytes, is_continuation_byte));
}

size_t skip_space(std::string_view bytes, size_t from) { return skip_forward(bytes, from, is_space); }

size_t trailing_space(std::string_view bytes) { return skip_backward(bytes, bytes.size(), is_space); }

Text strip(const Text& input, Side side, std::optional<std::string_view> characters) {
  const auto strips = [&](char32_t code) {
    return characters ? find(*characters, to_utf8(code)) != npos : is_space(code);
  };
  const size_t begin = side == Side::right ? 0 : skip_forward(input.bytes(), 0, strips);
  const size_t end = side == Side::left ? input.size() : skip_backward(input.bytes(), input.size(), strips);
  return input.part(begin, std::max(begin, end));
}

Texts split(const Text& input, std::optional<std::string_view> separator, int64_t limit) {
  const std::string_view bytes = input.bytes();
  Texts parts;
  limit = std::max<int64_t>(limit, -1);
  if (!separator) {
    for (size_t at = skip_space(bytes, 0); at < bytes.size(); --limit) {
      const size_t end =
          limit == 0 ? bytes.size() : skip_forward(bytes, at, [](char32_t code) { return !is_space(code); });
      parts.push_back(input.part(at, end));
      at = skip_space(bytes, end);
    }
    return parts;
  }
  if (separator->empty()) fail("the separator is empty");
  for (size_t at = 0;; --limit) {
    const size_t end = limit == 0 ? npos : find(bytes, *separator, at);
    parts.push_back(input.part(at, end));
    if (end == npos) return parts;
    at = end + separator->size();
  }
}

Texts split_lines(const Text& input) {
  const std::string_view bytes = input.bytes();
  Texts lines;
  for (size_t at = 0; at < bytes.size();) {
    const size_t end = skip_forward(bytes, at, [](char32_t code) { return !is_line_break(code); });
    lines.push_back(input.part(at, end));
    if (end == bytes.size()) break;
    at = end + (bytes.substr(end, 2) == "\r\n" ? 2 : character_at(bytes, end).size);
  }
  return lines;
}

Text replace(const Text& input, std::string_view old, const Text& with, int64_t limit) {
  limit = std::max<int64_t>(limit, -1);
  Text result;
  size_t copied = 0;
  for (size_t at = 0; limit != 0 && (at = find(input.bytes(), old, at)) != npos; --limit) {
    Budget::spend(1);
    result.append(input, copied, at);
    result.append(with);
    copied = at + old.size();
    if (at == input.size()) break;
    at += old.empty() ? character_at(input.bytes(), at).size : old.size();
  }
  result.append(input, copied);
  return result;
}

Text upper(const Text& input) { return translate(input, upper_character); }

Text lower(const Text& input) {
  Text result;
  append_lower(result, input, 0);
  return result;
}

Text capitalize(const Text& input) {
  if (input.size() == 0) return {};
  const Character first = character_at(input.bytes(), 0);
  if (count_characters(upper_character(first.code).value_or("")) > 1) {
    fail("capitalizing '{}' is not supported", to_utf8(first.code));
  }
  Text result(to_utf8(utf8proc_totitle(static_cast<utf8proc_int32_t>(first.code))), input.origin(0));
  append_lower(result, input, first.size);
  return result;
}

}  // namespace silt::jinja
