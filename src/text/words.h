// Finds words and phrases in text, whatever their letter case. The list of function words is English.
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
  bool overlaps(Place other) const { return begin < other.end && other.begin < end; }
};

// These keep every character at its offset.
std::string fold_case(std::string_view words);
std::string capitalised(std::string_view words);
std::string uncapitalised(std::string_view words);

// Runs of letters and digits, joined across marks as in "4,310" or "well-known". In scripts without spaces, each
// character is a word.
std::vector<Place> find_words(std::string_view whole);

bool is_function_word(std::string_view word);
bool is_name(std::string_view word);

// The other words, in order, in lower case and without English endings.
std::vector<std::string> content_words(std::string_view whole);

// How many of `wanted` occur in `present`.
size_t count_shared(const std::vector<std::string>& wanted, const std::vector<std::string>& present);

// The first place where the phrase stands as whole words; in the same letter case if there is one.
std::optional<Place> find_phrase(std::string_view whole, std::string_view phrase);

// Where a text names a subject: without its article, and without closing marks, which merge with what follows them.
std::optional<Place> find_mention(std::string_view whole, std::string_view subject);
std::string_view mention_of(std::string_view subject);

// "Ada Moss" for "the painter Ada Moss", since people ask by the name alone. Any other subject stays whole.
std::string_view without_kind(std::string_view subject);

// Equal for "The Billing  Service" and "billing service".
std::string subject_identity(std::string_view subject);

}  // namespace silt
