#include "text/words.h"

#include <utf8proc.h>

#include <algorithm>

#include "text/characters.h"

namespace silt {
namespace {

constexpr std::string_view function_words =
    " a about also am an and any are as at be because been being but by can could did do does for from had has have he"
    " her here hers him his how i if in into is it its just many me mine much my no not now of on only or our ours s"
    " she should so some than that the their them then there these they this those to too us very was we were what"
    " when where which who whom whose why will with would yes you your yours ";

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

std::string stem(std::string word) {
  for (const std::string_view ending : {"ing", "ed", "es", "s", "e"}) {
    if (word.size() >= ending.size() + 3 && word.ends_with(ending)) return word.erase(word.size() - ending.size());
  }
  return word;
}

std::string_view without_article(std::string_view subject) {
  return subject.size() > 4 && fold_case(subject.substr(0, 4)) == "the " ? trim(subject.substr(4)) : subject;
}

}  // namespace

std::string fold_case(std::string_view words) { return with_case(words, utf8proc_tolower, words.size()); }
std::string capitalised(std::string_view words) { return with_case(words, utf8proc_toupper, 1); }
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

bool is_function_word(std::string_view word) {
  return function_words.find(" " + fold_case(word) + " ") != std::string_view::npos;
}

bool is_name(std::string_view word) { return uncapitalised(word) != word && !is_function_word(word); }

std::vector<std::string> content_words(std::string_view whole) {
  std::vector<std::string> words;
  for (const Place place : find_words(whole)) {
    if (!is_function_word(place.in(whole))) words.push_back(stem(fold_case(place.in(whole))));
  }
  return words;
}

size_t count_shared(const std::vector<std::string>& wanted, const std::vector<std::string>& present) {
  return std::ranges::count_if(wanted, [&](const std::string& word) { return std::ranges::count(present, word) > 0; });
}

std::optional<Place> find_phrase(std::string_view whole, std::string_view phrase) {
  if (phrase.empty()) return std::nullopt;
  if (const std::optional<Place> exact = find_whole(whole, phrase)) return exact;
  return find_whole(fold_case(whole), fold_case(phrase));
}

std::string_view mention_of(std::string_view subject) {
  const std::string_view name = without_article(subject);
  const size_t last = name.find_last_not_of("\"')].,!? ");
  return last == std::string_view::npos ? name : name.substr(0, last + 1);
}

std::optional<Place> find_mention(std::string_view whole, std::string_view subject) {
  return find_phrase(whole, mention_of(subject));
}

std::string_view without_kind(std::string_view subject) {
  const std::vector<Place> words = find_words(subject);
  if (words.size() < 3 || fold_case(words[0].in(subject)) != "the") return subject;
  const std::string_view kind = words[1].in(subject);
  constexpr std::string_view among_namesakes = " other new old first second third last next former elder younger ";
  if (among_namesakes.find(" " + std::string(kind) + " ") != std::string_view::npos) return subject;
  const bool is_kind = capitalised(kind) != kind && fold_case(kind) == kind && !is_function_word(kind);
  const auto is_part = [&](Place word) { return is_name(word.in(subject)); };
  if (!is_kind || !std::all_of(words.begin() + 2, words.end(), is_part)) return subject;
  // A lone label, as in "the staging DB", says too little without its kind.
  const std::string_view first = words[2].in(subject);
  const bool is_label = words.size() == 3 && (first.size() < 3 || fold_case(first) != uncapitalised(first));
  return is_label ? subject : subject.substr(words[2].begin);
}

std::string subject_identity(std::string_view subject) {
  std::string identity = fold_case(without_article(trim(subject)));
  const auto spare = std::ranges::unique(identity, [](char a, char b) { return a == ' ' && b == ' '; });
  identity.erase(spare.begin(), spare.end());
  return identity;
}

}  // namespace silt
