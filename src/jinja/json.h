// Values to and from JSON, as Python's json module converts them.
#pragma once

#include <optional>
#include <string_view>

#include "jinja/value.h"

namespace silt::jinja {

struct JsonStyle {
  bool ensure_ascii = false;
  bool sort_keys = false;
  std::optional<Text> indent;
  Text item_separator{", "};
  Text key_separator{": "};
};

Text to_json(const Value& value, const JsonStyle& style);

// Every string and key is the user's. `what` names the text in messages.
Value from_json(std::string_view json, std::string_view what);

}  // namespace silt::jinja
