#include "document/script.h"

#include <utf8proc.h>

#include <algorithm>

#include "text/characters.h"

namespace silt::document {
namespace {

utf8proc_category_t category_of(char32_t code) { return utf8proc_category(static_cast<utf8proc_int32_t>(code)); }

}  // namespace

bool is_letter(char32_t code) {
  return category_of(code) >= UTF8PROC_CATEGORY_LU && category_of(code) <= UTF8PROC_CATEGORY_MC;
}
bool is_mark(char32_t code) {
  return category_of(code) >= UTF8PROC_CATEGORY_MN && category_of(code) <= UTF8PROC_CATEGORY_ME;
}
bool is_upper(char32_t code) { return category_of(code) == UTF8PROC_CATEGORY_LU; }
bool is_lower(char32_t code) { return category_of(code) == UTF8PROC_CATEGORY_LL; }

bool is_unspaced(char32_t code) {
  const bool hangul = code >= 0x3130 && code < 0x3190;
  return (code >= 0x2E80 && code < 0xA000 && !hangul) || (code >= 0xF900 && code < 0xFB00) ||
         (code >= 0xFF00 && code < 0xFFA0) || (code >= 0x20000 && code < 0x40000);
}

char32_t first_code(std::string_view words) { return words.empty() ? 0 : character_at(words, 0).code; }
char32_t last_code(std::string_view words) { return words.empty() ? 0 : character_before(words, words.size()).code; }

std::u32string to_codes(std::string_view words) {
  std::u32string codes;
  for (size_t at = 0; at < words.size(); at += character_at(words, at).size) codes += character_at(words, at).code;
  return codes;
}

std::string_view without_opening_marks(std::string_view words) {
  while (is_one_of(first_code(words), opening_marks)) words.remove_prefix(character_at(words, 0).size);
  return words;
}

std::string_view without_closing_marks(std::string_view words) {
  while (is_one_of(last_code(words), closing_marks)) words.remove_suffix(character_before(words, words.size()).size);
  return words;
}

std::string_view first_word(std::string_view words) {
  size_t end = 0;
  while (end < words.size()) {
    const auto [code, size] = character_at(words, end);
    if (is_unspaced(code) && end == 0) return words.substr(0, size);
    if (is_unspaced(code) || is_space(code)) break;
    end += size;
  }
  return words.substr(0, end);
}

size_t count_words(std::string_view words) {
  size_t halves = 0;
  bool inside = false;
  for (const char32_t code : to_codes(words)) {
    if (is_unspaced(code) || is_space(code)) {
      halves += is_letter(code) ? 1 : 0;
      inside = false;
    } else if (!inside && (is_letter(code) || is_digit(code))) {
      halves += 2;
      inside = true;
    }
  }
  return (halves + 1) / 2;
}

size_t display_width(std::string_view words) {
  size_t width = 0;
  for (const char32_t code : to_codes(words)) width += utf8proc_charwidth(static_cast<utf8proc_int32_t>(code));
  return width;
}

bool has_letter_or_digit(std::string_view words) {
  return std::ranges::any_of(to_codes(words), [](char32_t code) {
    return is_letter(code) || (category_of(code) >= UTF8PROC_CATEGORY_ND && category_of(code) <= UTF8PROC_CATEGORY_NO);
  });
}

bool ends_with_stop(std::string_view words) {
  for (int references = 0; references < 8 && words.ends_with(']'); ++references) {
    const size_t start = words.size() - std::min<size_t>(words.size(), max_reference_bytes);
    const size_t bracket = words.substr(start).rfind('[');
    if (bracket == words.npos || start + bracket == 0 || words[start + bracket - 1] == ' ') break;
    words = words.substr(0, start + bracket);
  }
  const char32_t code = last_code(without_closing_marks(words));
  return is_one_of(code, spaced_stops) || is_one_of(code, unspaced_stops);
}

bool ends_with_colon(std::string_view words) { return is_one_of(last_code(words), U":："); }

bool is_labelled(std::string_view words) {
  constexpr size_t max_label_bytes = 80;
  const std::string_view start = words.substr(0, max_label_bytes);
  const size_t colon = std::min({start.find(": "), start.find(":\t"), start.find("：")});
  if (colon == start.npos || colon == 0 || count_words(start.substr(0, colon)) > 3) return false;
  const std::string_view value = trim(words.substr(colon + character_at(words, colon).size));
  const bool speech = is_one_of(first_code(value), U"\"“„«「") && ends_with_stop(value);
  return !value.empty() && !speech;
}

}  // namespace silt::document
