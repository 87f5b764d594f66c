#include "cli/transcript.h"

#include "base/error.h"
#include "formats/json_value.h"
#include "image/decode.h"
#include "server/http/base64.h"
#include "server/routes/content.h"

namespace silt {
namespace {

constexpr size_t max_transcript_bytes = 1'000'000'000;

bool is_for_reading(const Path& path) { return path.extension() == ".md" || path.extension() == ".txt"; }

// As OpenAI's chat API has it.
JsonValue saved_content(const Message& message) {
  if (message.images.empty()) return message.content;
  JsonValue parts = JsonValue::array();
  size_t done = 0;
  const auto add_text = [&](size_t end) {
    if (end > done)
      parts.append(JsonValue::object({{"type", "text"}, {"text", message.content.substr(done, end - done)}}));
    done = end;
  };
  for (const auto& [offset, file] : message.images) {
    add_text(offset);
    const JsonValue source = JsonValue::object({{"url", to_data_url(media_type_of(file->bytes), file->bytes)}});
    parts.append(JsonValue::object({{"type", "image_url"}, {"image_url", source}}));
  }
  add_text(message.content.size());
  return parts;
}

}  // namespace

void save_transcript(const Path& path, const std::vector<Message>& messages) {
  std::string content;
  for (const Message& message : messages) {
    if (is_for_reading(path)) {
      content += text("{}## {}\n\n", content.empty() ? "" : "\n", message.role);
      for (size_t count = message.images.size(); count > 0; --count) content += "[An image]\n\n";
      content += message.content + "\n";
      continue;
    }
    JsonValue entry = JsonValue::object({{"role", message.role}, {"content", saved_content(message)}});
    if (!message.reasoning.empty()) entry.set("reasoning_content", message.reasoning);
    content += (content.empty() ? "  " : ",\n  ") + entry.dump(true);
  }
  replace_file(std::filesystem::weakly_canonical(std::filesystem::absolute(path)),
               is_for_reading(path) ? content : "{\"messages\": [\n" + content + "\n]}\n");
}

std::vector<Message> load_transcript(const Path& path, ImageProcessor& images) {
  if (is_for_reading(path)) fail("{} is for reading; /load takes what /save writes to a .json file", path.string());
  const JsonValue whole = JsonValue::parse(read_file(path, max_transcript_bytes), path.string());
  std::vector<Message> messages;
  ImageReader reader(images, 0);
  for (const JsonValue& entry : (whole.is(JsonValue::Kind::array) ? whole : whole["messages"]).items()) {
    const std::string role(entry["role"].string());
    const bool has_parts = role == "user" && entry["content"].is(JsonValue::Kind::array);
    if ((role != "system" && role != "user" && role != "assistant") ||
        (!has_parts && !entry["content"].is(JsonValue::Kind::string))) {
      fail("message {} of {} needs a role (system, user or assistant), and text as its content", messages.size() + 1,
           path.string());
    }
    Fields fields(entry, text("messages[{}]", messages.size()));
    messages.push_back({.role = role, .reasoning = std::string(entry["reasoning_content"].string())});
    append_content(messages.back(), fields, "content", {&reader, true});
  }
  if (messages.empty()) fail("{} holds no list of messages", path.string());
  return messages;
}

}  // namespace silt
