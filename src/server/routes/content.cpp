#include "server/routes/content.h"

#include <algorithm>

#include "base/error.h"

namespace silt {
namespace {

bool holds_result(const JsonValue& message) {
  const auto is_result = [](const JsonValue& part) { return part["type"] == "tool_result"; };
  return message["role"] == "tool" || message["type"].string().ends_with("_output") ||
         std::ranges::any_of(message["content"].items(), is_result);
}

}  // namespace

Images images_in(std::span<const Fields> messages, size_t index) {
  if (messages[index].whole()["role"] != "user") return Images::noted;
  for (size_t later = index + 1; later < messages.size(); ++later) {
    const JsonValue& role = messages[later].whole()["role"];
    const bool begins_reply = role == "assistant" && later + 1 == messages.size();
    if (role != "system" && role != "developer" && !begins_reply) return Images::noted;
  }
  const bool is_a_tools =
      holds_result(messages[index].whole()) || (index > 0 && holds_result(messages[index - 1].whole()));
  return is_a_tools ? Images::noted : Images::refused;
}

// Claude Code takes the image out of its history when it reads the first words. Otherwise it would send it for ever.
void refuse_image(Fields& holder, std::string_view key) {
  const std::string_view value = holder.any(key).string();
  fail("Could not process image: this model takes text only, but '{}' is {}", holder.name(key),
       value.empty() ? "given" : text("'{}'", value));
}

std::string note_on_missing(std::string_view what) { return text("[{} is left out here: you cannot read it.]", what); }

void append_line(std::string& to, std::string_view line) { to.append(to.empty() ? "" : "\n").append(line); }

std::string read_part(Fields& part, Images images) {
  const std::string type = part.string("type");
  if (type == "image" || type == "image_url" || type == "input_image") {
    if (images == Images::refused) refuse_image(part, "type");
    return note_on_missing("An image");
  }
  if (type == "tool_reference") return "Tool: " + part.string("tool_name");
  const JsonValue& whole = part.whole();
  for (const char* key : {"text", "refusal"}) {
    if (whole[key].is(JsonValue::Kind::string)) return part.string(key);
  }
  std::string result(whole["title"].string());
  if (whole["source"]["type"] == "text" || whole["source"]["type"] == "content") {
    Fields source = part.object("source");
    append_line(result, read_content(source, whole["source"]["type"] == "text" ? "data" : "content"));
  } else if (whole.find("content")) {  // a search result, or that of a hosted tool
    append_line(result, read_content(part, "content"));
  } else if (!type.ends_with("text")) {
    append_line(result, note_on_missing(text("A part of the type '{}'", printable(type))));
  }
  return result;
}

std::string read_content(Fields& holder, std::string_view key, Images images) {
  const JsonValue& content = holder.any(key);
  if (!content.is(JsonValue::Kind::array)) {
    if (!content["type"].is(JsonValue::Kind::string)) return read_arguments(holder, key);
    Fields only = holder.object(key);
    return read_part(only, images);
  }
  std::string joined;
  for (const JsonValue& item : content.items()) {
    if (item["type"].is(JsonValue::Kind::string)) {
      Fields part = holder.child(item, text("{}[{}]", key, &item - content.items().data()));
      append_line(joined, read_part(part, images));
    } else {
      append_line(joined, item.is(JsonValue::Kind::string) ? std::string(item.string()) : item.dump(true));
    }
  }
  return joined;
}

std::string read_arguments(Fields& call, std::string_view key) {
  const JsonValue& value = call.any(key);
  return value.is_null() || value.is(JsonValue::Kind::string) ? std::string(value.string()) : value.dump(true);
}

}  // namespace silt
