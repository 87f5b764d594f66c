// Finds the tool calls in a streamed reply.
#pragma once

#include "chat/chat_template.h"
#include "formats/json_value.h"

namespace silt {

// Both stand between <tool_call> and </tool_call>.
enum class CallFormat : uint8_t {
  none,
  json,  // Qwen3: {"name": ..., "arguments": {...}}
  xml,   // Qwen3.5: <function=NAME><parameter=KEY>VALUE</parameter></function>
};

// The one that a chat template teaches its model.
CallFormat find_call_format(std::string_view template_source);

struct Tool {
  std::string name;
  JsonValue parameters;  // a JSON Schema
  bool strict = false;
};

// Reads either format. A tag that does not begin a whole call stays text.
class CallFinder {
 public:
  struct Part {
    std::string text;              // as it was written
    std::optional<ToolCall> call;  // that the text is, with the white space before it; it has no id
  };

  // The tools, which must outlive it, tell whether a value such as 5 is a string. With none, all is text.
  explicit CallFinder(std::span<const Tool> tools) : tools_(tools) {}

  // What may begin a call is held back until it is known.
  std::vector<Part> feed(std::string_view text, bool finished);

 private:
  std::span<const Tool> tools_;
  std::string pending_;
  size_t tried_ = 0;  // the call that is pending does not end within this many bytes
  bool after_call_ = false;
};

}  // namespace silt
