// Classes of characters and the shapes of words, from Unicode's properties. Nothing here knows a language.
#pragma once

#include <string>
#include <string_view>

namespace silt::document {

inline constexpr std::u32string_view closing_marks = U"\"'”’“‘»«›)]）】」』》*_";
inline constexpr std::u32string_view opening_marks = U"\"'“‘„‚«»‹([（【「『《¿¡*_";
inline constexpr std::u32string_view spaced_stops = U".!?…؟۔।॥։።";
inline constexpr std::u32string_view unspaced_stops = U"。！？｡．";

inline constexpr size_t max_reference_bytes = 24;  // of a "[12]" that may follow a stop

inline bool is_one_of(char32_t code, std::u32string_view codes) { return codes.find(code) != codes.npos; }
inline bool is_digit(char32_t code) { return (code >= '0' && code <= '9') || (code >= U'０' && code <= U'９'); }
bool is_letter(char32_t code);
bool is_mark(char32_t code);
bool is_upper(char32_t code);
bool is_lower(char32_t code);

// Chinese and Japanese characters and punctuation, which take no spaces between them.
bool is_unspaced(char32_t code);

// 0 for empty text.
char32_t first_code(std::string_view words);
char32_t last_code(std::string_view words);

std::u32string to_codes(std::string_view words);
std::string_view without_opening_marks(std::string_view words);
std::string_view without_closing_marks(std::string_view words);

// Up to the first space. A character of an unspaced script is a word.
std::string_view first_word(std::string_view words);

// Two characters of an unspaced script count as one word.
size_t count_words(std::string_view words);

// In the columns of a terminal.
size_t display_width(std::string_view words);

bool has_letter_or_digit(std::string_view words);
bool ends_with_stop(std::string_view words);
bool ends_with_colon(std::string_view words);

// As in "Phone: 555 0101": up to three words, a colon and a value.
bool is_labelled(std::string_view words);

}  // namespace silt::document
