// Finds words and phrases in text, whatever their letter case.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace silt {

// In bytes.
struct Place {
  size_t begin = 0;
  size_t end = 0;

  std::string_view in(std::string_view whole) const { return whole.substr(begin, end - begin); }
};

// These keep every character at its offset.
std::string fold_case(std::string_view words);
std::string uncapitalised(std::string_view words);

// Runs of letters and digits, joined across marks as in "4,310" or "well-known". In scripts without spaces, each
// character is a word.
std::vector<Place> find_words(std::string_view whole);

// The words themselves, in lower case.
std::vector<std::string> folded_words(std::string_view whole);

inline bool is_capitalised(std::string_view word) { return uncapitalised(word) != word; }
inline bool has_digit(std::string_view word) { return word.find_first_of("0123456789") != std::string_view::npos; }

// The first place where the phrase stands as whole words; in the same letter case if there is one.
std::optional<Place> find_phrase(std::string_view whole, std::string_view phrase);

}  // namespace silt
