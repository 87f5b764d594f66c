#include "text/words.h"

#include <utf8proc.h>

#include <algorithm>

#include "text/characters.h"

namespace silt {
namespace {

using CaseMap = utf8proc_int32_t (*)(utf8proc_int32_t);

std::string with_case(std::string_view words, CaseMap map, size_t before) {
  std::string mapped(words);
  for (size_t at = 0; at < std::min(before, words.size());) {
    const Character character = character_at(words, at);
    const std::string other = to_utf8(map(static_cast<utf8proc_int32_t>(character.code)));
    if (other.size() == character.size) std::ranges::copy(other, mapped.begin() + static_cast<ptrdiff_t>(at));
    at += character.size;
  }
  return mapped;
}

bool is_letter_or_digit(char32_t code) {
  const utf8proc_category_t category = utf8proc_category(static_cast<utf8proc_int32_t>(code));
  return category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_NO;
}

// Kana and the Han characters.
bool stands_alone(char32_t code) { return code >= 0x3040 && code <= 0x9FFF; }

bool continues_word(char32_t code) { return is_letter_or_digit(code) && !stands_alone(code); }

bool is_inside_word(std::string_view whole, size_t at) {
  return at > 0 && at < whole.size() && continues_word(character_before(whole, at).code) &&
         continues_word(character_at(whole, at).code);
}

bool is_joining_mark(std::string_view whole, size_t at) {
  return at + 1 < whole.size() && std::string_view("-.,:/_@").find(whole[at]) != std::string_view::npos &&
         continues_word(character_at(whole, at + 1).code);
}

std::optional<Place> find_whole(std::string_view whole, std::string_view phrase) {
  for (size_t at = whole.find(phrase); at != std::string_view::npos; at = whole.find(phrase, at + 1)) {
    if (!is_inside_word(whole, at) && !is_inside_word(whole, at + phrase.size())) return Place{at, at + phrase.size()};
  }
  return std::nullopt;
}

}  // namespace

std::string fold_case(std::string_view words) { return with_case(words, utf8proc_tolower, words.size()); }
std::string uncapitalised(std::string_view words) { return with_case(words, utf8proc_tolower, 1); }

std::vector<Place> find_words(std::string_view whole) {
  std::vector<Place> words;
  bool open = false;
  for (size_t at = 0; at < whole.size();) {
    const Character character = character_at(whole, at);
    if (open && (continues_word(character.code) || is_joining_mark(whole, at))) {
      words.back().end = at + character.size;
    } else {
      if (is_letter_or_digit(character.code)) words.push_back({at, at + character.size});
      open = continues_word(character.code);
    }
    at += character.size;
  }
  return words;
}

std::vector<std::string> folded_words(std::string_view whole) {
  std::vector<std::string> words;
  for (const Place place : find_words(whole)) words.push_back(fold_case(place.in(whole)));
  return words;
}

std::optional<Place> find_phrase(std::string_view whole, std::string_view phrase) {
  if (phrase.empty()) return std::nullopt;
  if (const std::optional<Place> exact = find_whole(whole, phrase)) return exact;
  return find_whole(fold_case(whole), fold_case(phrase));
}

}  // namespace silt
