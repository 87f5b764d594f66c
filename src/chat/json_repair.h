// JSON as models and clients really write it.
#pragma once

#include "formats/json_value.h"

namespace silt {

// Rewrites one value, as it streams in, into valid JSON in Python's spacing. Beyond JSON it takes Python's literals
// (single quotes, tuples, True, None), bare keys, trailing commas, and line breaks and unknown escapes in strings.
class JsonRepairer {
 public:
  enum class State : uint8_t { open, complete, broken };

  // Only while it is open.
  void feed(char letter);

  // At the end of the text: supplies the next closing bracket that is missing.
  void close();

  State state() const { return state_; }
  const std::string& json() const { return json_; }  // only grows; once broken, it ends with the cause
  size_t depth() const { return closers_.size(); }
  bool is_in_string() const { return quote_ != 0; }

 private:
  enum class Expect : uint8_t { value, key, colon, comma };

  void read_structure(char letter);
  void read_string(char letter);
  void read_escape();
  void write_code_unit(std::string_view escape, bool is_high, bool is_low);
  void drop_half_pair();
  void end_word();
  bool begin_item();
  void end_item();

  State state_ = State::open;
  Expect expect_ = Expect::value;
  std::string json_;
  std::string closers_;  // of the open brackets
  std::string word_;
  std::string escape_;
  std::string high_surrogate_;  // an escape that waits for its other half
  char quote_ = 0;
  bool owes_comma_ = false;
};

// The one value that the whole text is, if it is one.
std::optional<JsonValue> parse_repaired(std::string_view written);

// A call's arguments as an object. What cannot be read as one becomes the text of its member `invalid_json`.
JsonValue arguments_object(std::string_view written);

// Turns each escape of half a surrogate pair into that of U+FFFD. JavaScript writes them when it cuts a string.
void replace_lone_surrogates(std::string& json);

}  // namespace silt
