// Tools, and the ways in which models write calls to them. chat/call_parser.h reads the calls.
#pragma once

#include "chat/chat_template.h"
#include "formats/json_value.h"

namespace silt {

enum class CallFormat : uint8_t {
  none,
  json,       // Qwen3, SmolLM3: <tool_call>{"name": ..., "arguments": {...}}</tool_call>
  xml,        // Qwen3.5: <tool_call><function=NAME><parameter=KEY>VALUE</parameter></function></tool_call>
  bare_json,  // Llama 3: {"name": ..., "parameters": {...}}
};

struct Tool {
  std::string name;
  JsonValue parameters;  // a JSON Schema
  bool strict = false;
};

// The XML format writes strings without quotes, so only the tool's schema tells whether a value such as 5 is one.
class ParameterType {
 public:
  ParameterType() = default;  // allows anything
  ParameterType(const JsonValue& parameters, std::string_view name);

  // Whether the schema names it, or names none at all.
  bool is_expected() const { return is_expected_; }

  // Whether every value that begins so is read as a string, as it is written.
  bool is_string(std::string_view beginning) const;

  // Nothing for a blank value that can be no string, which is how models leave a parameter out.
  std::optional<JsonValue> read(std::string_view written) const;

 private:
  bool allows(const JsonValue& value) const;

  std::vector<JsonValue> options_{JsonValue::object()};  // alternatives of the schema
  bool is_expected_ = true;
  bool is_required_ = false;
  bool only_strings_ = false;
};

}  // namespace silt
