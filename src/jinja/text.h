// A UTF-8 string that remembers which bytes came from the user, with Python's string operations.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "jinja/budget.h"

namespace silt::jinja {

enum class Origin : char { source, user };

class Text {
 public:
  Text() = default;
  explicit Text(std::string_view bytes, Origin origin = Origin::source) { append(bytes, origin); }

  std::string_view bytes() const { return bytes_; }
  size_t size() const { return bytes_.size(); }
  Origin origin(size_t at) const { return static_cast<Origin>(origins_[at]); }
  size_t origin_end(size_t at) const;  // where the origin next changes

  // Positions are in bytes. Each fails if the result would pass max_text_bytes.
  void append(std::string_view bytes, Origin origin = Origin::source);
  void append(const Text& other, size_t begin = 0, size_t end = std::string_view::npos);
  Text part(size_t begin, size_t end = std::string_view::npos) const;

 private:
  using Bytes = std::basic_string<char, std::char_traits<char>, Metered<char>>;
  Bytes bytes_;
  Bytes origins_;  // one for each byte
};

using Texts = std::vector<Text, Metered<Text>>;

// What takes a character's place, or nothing to keep it.
using Replacement = std::optional<std::string>;

// A copy in which each replacement has the origin of the character that it replaces.
Text translate(const Text& input, Replacement (*replace)(char32_t code));

// As std::string_view::find, in linear time.
size_t find(std::string_view haystack, std::string_view needle, size_t from = 0);

size_t count_characters(std::string_view bytes);

// Where the white space at `from` ends, and where the white space that ends `bytes` begins.
size_t skip_space(std::string_view bytes, size_t from);
size_t trailing_space(std::string_view bytes);

enum class Side : uint8_t { left, right, both };

// Without `characters` or `separator`, these take white space. A negative `limit` is no limit.
Text strip(const Text& input, Side side, std::optional<std::string_view> characters);
Texts split(const Text& input, std::optional<std::string_view> separator, int64_t limit);
Texts split_lines(const Text& input);
Text replace(const Text& input, std::string_view old, const Text& with, int64_t limit);

Text upper(const Text& input);
Text lower(const Text& input);
Text capitalize(const Text& input);

}  // namespace silt::jinja
