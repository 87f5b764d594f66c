// Parses the input as a chat template and renders it. Only silt::Error may come of it.
#include <cstdint>

#include "base/error.h"
#include "jinja/json.h"
#include "jinja/template.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  constexpr int64_t steps = 50'000;  // few, so that endless loops do not slow the search
  static const silt::jinja::Value variables = silt::jinja::from_json(R"({
      "messages": [
        {"role": "system", "content": " Größe\n"},
        {"role": "user", "content": "a <think>b</think> 😀"},
        {"role": "assistant", "content": "", "reasoning_content": "hm",
         "tool_calls": [{"id": "abcdefghi", "function": {"name": "f", "arguments": {"x": [1, 2.5, null]}}}]},
        {"role": "tool", "content": "4", "tool_call_id": "abcdefghi"}],
      "tools": [{"type": "function", "function": {"name": "f", "description": "d", "parameters": {"properties": {}}}}],
      "add_generation_prompt": true, "bos_token": "<s>", "eos_token": "</s>"})",
                                                                     "the variables");
  try {
    silt::jinja::Template({reinterpret_cast<const char*>(data), size}).render(variables.items(), steps);
  } catch (const silt::Error&) {
    return 0;
  }
  return 0;
}
