#include "export/system_prompt.h"

#include "base/error.h"
#include "chat/chat_template.h"

namespace silt {

// It is what stands in the place of a given one.
std::string default_system_prompt(const ModelFile& file) {
  try {
    const std::optional<std::string> source = find_chat_template(file);
    if (!source) return "";
    const ChatTemplate chat(*source, BoundaryTokens{"<s>", "</s>"});
    const auto render = [&](const std::vector<Message>& messages) {
      std::string prompt;
      for (const PromptPart& part : chat.render(messages, {.time = 0})) prompt += part.text;
      return prompt;
    };
    const std::string marker = "A given system prompt";
    const std::string given = render({{"system", marker}, {"user", "Hello"}});
    const std::string usual = render({{"user", "Hello"}});
    const size_t start = given.find(marker);
    if (start == std::string::npos || usual.size() + marker.size() < given.size()) return "";
    if (!usual.starts_with(given.substr(0, start)) || !usual.ends_with(given.substr(start + marker.size()))) return "";
    return usual.substr(start, usual.size() + marker.size() - given.size());
  } catch (const Error&) {
    return "";
  }
}

}  // namespace silt
