// Renders chat templates for test_templates.py. Reads a JSON request from each line and writes a JSON reply for it.
#include <iostream>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "chat/chat_template.h"

namespace {

using nlohmann::json;

// `arguments`, `tools` and `variables` arrive as JSON text.
json render(const json& request) {
  std::vector<silt::Message> messages;
  for (const json& fields : request.at("messages")) {
    silt::Message& message = messages.emplace_back(silt::Message{fields.at("role"), fields.at("content")});
    message.reasoning = fields.value("reasoning_content", "");
    message.tool_call_id = fields.value("tool_call_id", "");
    message.name = fields.value("name", "");
    for (const json& call : fields.value("tool_calls", json::array())) {
      message.tool_calls.push_back({call.at("id"), call.at("name"), call.at("arguments")});
    }
  }
  silt::ChatOptions options{{}, request.at("add_generation_prompt"), request.at("tools"), request.at("variables")};
  if (request.at("thinking").is_boolean()) options.thinking = request.at("thinking").get<bool>();
  const silt::ChatTemplate chat(request.at("template"), silt::BoundaryTokens{"<s>", "</s>"});
  json parts = json::array();
  for (const silt::PromptPart& part : chat.render(messages, options)) parts.push_back({part.text, part.from_user});
  return parts;
}

json answer(const std::string& line) {
  try {
    return {{"parts", render(json::parse(line))}};
  } catch (const silt::Error& error) {
    return {{"error", error.what()}};
  }
}

}  // namespace

int main() try {
  for (std::string line; std::getline(std::cin, line);) std::cout << answer(line) << '\n' << std::flush;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
