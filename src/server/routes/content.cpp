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

bool is_newest_of_user(std::span<const Fields> messages, size_t index) {
  if (messages[index].whole()["role"] != "user") return false;
  for (size_t later = index + 1; later < messages.size(); ++later) {
    const JsonValue& role = messages[later].whole()["role"];
    const bool begins_reply = role == "assistant" && later + 1 == messages.size();
    if (role != "system" && role != "developer" && !begins_reply) return false;
  }
  return !holds_result(messages[index].whole()) && (index == 0 || !holds_result(messages[index - 1].whole()));
}

// Claude Code takes an image out of its history when it reads the first words of a refusal. Otherwise it would send it
// for ever. `key` names the field for the client.
void append_image(Message& to, const JsonValue& given, Fields& holder, std::string_view key, Images images) {
  if (images.reader != nullptr && images.reader->can_see()) {
    try {
      return to.append(images.reader->read(given));
    } catch (const PromptTooLong&) {
      throw;
    } catch (const Error& error) {
      if (images.are_new) fail("Could not process image at '{}': {}", holder.name(key), error.what());
    }
  } else if (images.are_new) {
    const std::string_view value = holder.any(key).string();
    fail("Could not process image: this model takes text only, but '{}' is {}", holder.name(key),
         value.empty() ? "given" : text("'{}'", value));
  }
  append_text(to, note_on_missing("An image"));
}

}  // namespace

Images images_in(std::span<const Fields> messages, size_t index, ImageReader& reader) {
  const JsonValue& role = messages[index].whole()["role"];
  if (role == "system" || role == "developer" || role == "assistant") return {};
  return {&reader, is_newest_of_user(messages, index)};
}

std::string note_on_missing(std::string_view what) { return text("[{} is left out here: you cannot read it.]", what); }

void append_text(Message& to, std::string_view line) {
  const size_t text_start = to.images.empty() ? 0 : to.images.back().offset;
  to.content.append(to.content.size() == text_start ? "" : "\n").append(line);
}

void append_part(Message& to, Fields& part, Images images) {
  const std::string type = part.string("type");
  const JsonValue& whole = part.whole();
  if (type == "image" || type == "image_url" || type == "input_image")
    return append_image(to, whole, part, "type", images);
  if (type == "tool_reference") return append_text(to, "Tool: " + part.string("tool_name"));
  for (const char* key : {"text", "refusal"}) {
    if (whole[key].is(JsonValue::Kind::string)) return append_text(to, part.string(key));
  }
  if (const std::string_view title = whole["title"].string(); !title.empty()) append_text(to, title);
  images.are_new = false;
  if (whole["source"]["type"] == "text" || whole["source"]["type"] == "content") {
    Fields source = part.object("source");
    append_content(to, source, whole["source"]["type"] == "text" ? "data" : "content", images);
  } else if (whole.find("content")) {  // a search result, or that of a hosted tool
    append_content(to, part, "content", images);
  } else if (!type.ends_with("text")) {
    append_text(to, note_on_missing(text("A part of the type '{}'", printable(type))));
  }
}

void append_content(Message& to, Fields& holder, std::string_view key, Images images) {
  const JsonValue& content = holder.any(key);
  if (!content.is(JsonValue::Kind::array)) {
    if (!content["type"].is(JsonValue::Kind::string)) return append_text(to, read_arguments(holder, key));
    Fields only = holder.object(key);
    return append_part(to, only, images);
  }
  for (const JsonValue& item : content.items()) {
    if (item["type"].is(JsonValue::Kind::string)) {
      Fields part = holder.child(item, text("{}[{}]", key, &item - content.items().data()));
      append_part(to, part, images);
    } else {
      append_text(to, item.is(JsonValue::Kind::string) ? std::string(item.string()) : item.dump(true));
    }
  }
}

void append_image_list(Message& to, Fields& holder, Images images) {
  const JsonValue& list = holder.any("images");
  if (!list.is_null() && !list.is(JsonValue::Kind::array)) holder.refuse("images", "must be a list");
  for (const JsonValue& given : list.items()) append_image(to, given, holder, "images", images);
}

std::string read_content(Fields& holder, std::string_view key) {
  Message message;
  append_content(message, holder, key, {});
  return std::move(message.content);
}

std::string read_arguments(Fields& call, std::string_view key) {
  const JsonValue& value = call.any(key);
  return value.is_null() || value.is(JsonValue::Kind::string) ? std::string(value.string()) : value.dump(true);
}

}  // namespace silt
