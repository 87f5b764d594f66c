// The characters of UTF-8 text.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace silt {

struct Character {
  char32_t code;
  size_t size;  // in bytes
};

inline constexpr char32_t replacement_character = 0xFFFD;

inline bool is_continuation_byte(char byte) { return (byte & 0xC0) == 0x80; }

// An invalid byte reads as a replacement character of size 1.
Character character_at(std::string_view bytes, size_t at);
Character character_before(std::string_view bytes, size_t end);

// The length of the longest beginning of `bytes` that is valid UTF-8.
size_t valid_utf8_size(std::string_view bytes);

std::string to_utf8(char32_t code);

// As Python's str.isspace.
bool is_space(char32_t code);

// As Python's str.strip.
std::string_view trim(std::string_view bytes);

std::string ascii_lower(std::string_view bytes);

// Removes the first line and its \n from `rest`, and returns the line.
std::string_view take_line(std::string_view& rest);

}  // namespace silt
