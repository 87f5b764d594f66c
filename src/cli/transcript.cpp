#include "cli/transcript.h"

#include "base/error.h"
#include "formats/json_value.h"

namespace silt {
namespace {

constexpr size_t max_transcript_bytes = 64'000'000;

bool is_for_reading(const Path& path) { return path.extension() == ".md" || path.extension() == ".txt"; }

}  // namespace

void save_transcript(const Path& path, const std::vector<Message>& messages) {
  std::string content;
  for (const Message& message : messages) {
    if (is_for_reading(path)) {
      content += text("{}## {}\n\n{}\n", content.empty() ? "" : "\n", message.role, message.content);
      continue;
    }
    JsonValue entry = JsonValue::object({{"role", message.role}, {"content", message.content}});
    if (!message.reasoning.empty()) entry.set("reasoning_content", message.reasoning);
    content += (content.empty() ? "  " : ",\n  ") + entry.dump(true);
  }
  replace_file(std::filesystem::weakly_canonical(std::filesystem::absolute(path)),
               is_for_reading(path) ? content : "{\"messages\": [\n" + content + "\n]}\n");
}

std::vector<Message> load_transcript(const Path& path) {
  if (is_for_reading(path)) fail("{} is for reading; /load takes what /save writes to a .json file", path.string());
  const JsonValue whole = JsonValue::parse(read_file(path, max_transcript_bytes), path.string());
  std::vector<Message> messages;
  for (const JsonValue& entry : (whole.is(JsonValue::Kind::array) ? whole : whole["messages"]).items()) {
    const std::string role(entry["role"].string());
    if ((role != "system" && role != "user" && role != "assistant") || !entry["content"].is(JsonValue::Kind::string)) {
      fail("message {} of {} needs a role (system, user or assistant), and text as its content", messages.size() + 1,
           path.string());
    }
    messages.push_back(
        {role, std::string(entry["content"].string()), std::string(entry["reasoning_content"].string())});
  }
  if (messages.empty()) fail("{} holds no list of messages", path.string());
  return messages;
}

}  // namespace silt
