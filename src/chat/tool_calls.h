// Tools, and the ways in which models write calls to them. chat/call_parser.h reads the calls.
#pragma once

#include <set>

#include "chat/chat_template.h"
#include "formats/json_value.h"
#include "grammar/numbers.h"

namespace silt {

enum class CallFormat : uint8_t {
  none,
  json,       // Qwen3, SmolLM3: <tool_call>{"name": ..., "arguments": {...}}</tool_call>
  xml,        // Qwen3.5: <tool_call><function=NAME><parameter=KEY>VALUE</parameter></function></tool_call>
  bare_json,  // Llama 3: {"name": ..., "parameters": {...}}
};

// The XML format writes strings without quotes, so only the tool's schema tells whether a value such as 5 is one.
class ParameterType {
 public:
  // Whether the schema names it, or names none at all.
  bool is_expected() const { return is_expected_; }

  // Whether every value that begins so is read as a string, as it is written.
  bool is_string(std::string_view beginning) const;

  // Nothing for a blank value that can be no string, which is how models leave a parameter out.
  std::optional<JsonValue> read(std::string_view written) const;

 private:
  friend class ParameterTypes;

  struct Option {
    unsigned types;
    std::optional<std::set<std::string>> values;  // their canonical texts
    NumberRange range;
  };

  bool allows(const JsonValue& value) const;

  std::vector<Option> options_;  // none allows anything
  bool is_expected_ = true;
  bool is_required_ = false;
  bool only_strings_ = false;
};

// Those of all of a tool's parameters. They are worked out with the request, so that no reply waits for a schema.
class ParameterTypes {
 public:
  explicit ParameterTypes(const JsonValue& parameters);

  const ParameterType& operator[](std::string_view name) const;

 private:
  std::map<std::string, ParameterType, std::less<>> named_;
  ParameterType others_;
};

struct Tool {
  std::string name;
  JsonValue parameters;  // a JSON Schema
  bool strict = false;
  ParameterTypes types = ParameterTypes(parameters);
};

}  // namespace silt
