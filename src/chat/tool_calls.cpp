#include "chat/tool_calls.h"

#include <algorithm>

#include "base/error.h"
#include "grammar/schema.h"
#include "text/characters.h"

namespace silt {
namespace {

constexpr size_t npos = std::string_view::npos;
constexpr std::string_view open_tag = "<tool_call>";
constexpr std::string_view close_tag = "</tool_call>";
constexpr std::string_view white_space = " \t\r\n";

std::string_view without_space(std::string_view rest) {
  return rest.substr(std::min(rest.find_first_not_of(white_space), rest.size()));
}

bool take(std::string_view& rest, std::string_view word) {
  const bool found = without_space(rest).starts_with(word);
  if (found) rest = without_space(rest).substr(word.size());
  return found;
}

bool may_begin(std::string_view rest, std::string_view word) {
  return rest.starts_with(word) || word.starts_with(rest);
}

// A string stays as it is written unless the schema allows what it reads as in JSON, or allows no string.
JsonValue read_value(std::string_view written, const JsonValue& parameters, std::string_view name) {
  const std::string_view word = trim(written);
  const bool is_python = word == "True" || word == "False";
  const std::optional<JsonValue> parsed =
      word == "None" ? JsonValue() : JsonValue::try_parse(is_python ? ascii_lower(word) : word);
  if (!parsed) return written;
  std::vector<JsonValue> options;
  try {
    Schema schema(parameters.is_null() ? JsonValue::object() : parameters);
    schema.tolerate_overlap();
    for (const JsonValue& object : schema.alternatives(schema.root())) {
      const JsonValue* part = object["properties"].find(name);
      for (JsonValue& option : schema.alternatives(part ? *part : object["additionalProperties"])) {
        options.push_back(std::move(option));
      }
    }
    const auto allows = [&](const JsonValue& value) {
      return std::ranges::any_of(options, [&](const JsonValue& option) {
        const std::vector<JsonValue>& listed = option["enum"].items();
        return Schema::allows_type(option, value) && (listed.empty() || std::ranges::count(listed, value) > 0) &&
               (!option.find("const") || option["const"] == value);
      });
    };
    if (allows(written) && (parsed->is(JsonValue::Kind::string) || !allows(*parsed))) return written;
  } catch (const Error&) {
    return *parsed;  // the schema does not say
  }
  return *parsed;
}

// Where a value ends. It may hold the tag itself, as long as nothing that belongs to a call follows.
size_t find_value_end(std::string_view rest) {
  constexpr std::string_view tag = "</parameter>";
  size_t end = rest.find(tag);
  for (; end != npos; end = rest.find(tag, end + 1)) {
    std::string_view after = rest.substr(end + tag.size());
    if (take(after, "<parameter=") || take(after, "</function>")) break;
  }
  return end;
}

// What the text after an opening tag is.
struct Reading {
  std::optional<ToolCall> call;
  bool unfinished = false;  // more text may yet make it one
};

std::string_view take_name(std::string_view& rest) {
  const size_t end = std::min(rest.find_first_of(">\n"), rest.size());
  const std::string_view name = trim(rest.substr(0, end));
  rest.remove_prefix(std::min(end + 1, rest.size()));
  return name;
}

Reading read_xml(std::string_view& rest, std::span<const Tool> tools) {
  const std::string_view name = take_name(rest);
  const auto tool = std::ranges::find(tools, name, &Tool::name);
  const JsonValue unknown;
  JsonValue arguments = JsonValue::object();
  while (take(rest, "<parameter=")) {
    const std::string_view key = take_name(rest);
    const size_t end = find_value_end(rest);
    if (end == npos) return {.unfinished = true};
    std::string_view value = rest.substr(0, end);
    rest.remove_prefix(end);
    take(rest, "</parameter>");
    if (value.starts_with('\n')) value.remove_prefix(1);
    if (value.ends_with('\n')) value.remove_suffix(1);
    arguments.set(key, read_value(value, tool == tools.end() ? unknown : tool->parameters, key));
  }
  if (name.empty() || !take(rest, "</function>")) return {};
  return {ToolCall{"", std::string(name), arguments.dump(true)}};
}

Reading read_json(std::string_view& rest) {
  size_t end = 0;
  bool in_string = false;
  for (; end < rest.size() && (in_string || rest[end] != '<'); ++end) {
    in_string = in_string != (rest[end] == '"');
    if (in_string && rest[end] == '\\') ++end;
  }
  if (in_string) return {.unfinished = true};
  const JsonValue call = JsonValue::try_parse(rest.substr(0, end)).value_or(JsonValue());
  if (call.is_null() && end == rest.size()) return {.unfinished = true};
  rest.remove_prefix(end);
  JsonValue arguments = call[call.find("parameters") ? "parameters" : "arguments"];
  if (arguments.is_null()) arguments = JsonValue::object();
  if (arguments.is(JsonValue::Kind::string)) arguments = JsonValue::try_parse(arguments.string()).value_or(JsonValue());
  if (call["name"].string().empty() || !arguments.is(JsonValue::Kind::object)) return {};
  return {ToolCall{"", std::string(call["name"].string()), arguments.dump(true)}};
}

// Moves `rest` past the call. `may_end` says that a closing tag has come since the last try.
Reading read_call(std::string_view& rest, std::span<const Tool> tools, bool may_end, bool finished) {
  rest = without_space(rest);
  if (!may_begin(rest, "<function=") && !may_begin(rest, "{")) return {};
  if (!may_end && !finished) return {.unfinished = true};
  Reading reading = take(rest, "<function=") ? read_xml(rest, tools) : read_json(rest);
  if (!reading.call || take(rest, close_tag)) return reading;
  const bool cut_off = close_tag.starts_with(without_space(rest));
  rest = {};
  return cut_off && finished ? reading : Reading{.unfinished = cut_off};
}

// Where an opening tag begins, or a start of one that the text ends with.
size_t find_open(std::string_view content, bool finished) {
  for (size_t at = content.find('<'); at != npos; at = content.find('<', at + 1)) {
    const std::string_view rest = content.substr(at);
    if (finished ? rest.starts_with(open_tag) : may_begin(rest, open_tag)) return at;
  }
  return content.size();
}

}  // namespace

CallFormat find_call_format(std::string_view template_source) {
  if (template_source.find(open_tag) == npos) return CallFormat::none;
  return template_source.find("<function=") == npos ? CallFormat::json : CallFormat::xml;
}

std::vector<CallFinder::Part> CallFinder::feed(std::string_view text, bool finished) {
  std::vector<Part> parts;
  const auto release = [&](size_t size, std::optional<ToolCall> call) {
    if (size == 0) return;
    after_call_ = call.has_value();
    parts.push_back({pending_.substr(0, size), std::move(call)});
    pending_.erase(0, size);
    tried_ = 0;
  };
  pending_ += text;
  while (!tools_.empty()) {
    const std::string_view before = std::string_view(pending_).substr(0, find_open(pending_, finished));
    release(before.find_last_not_of(white_space) + 1, {});
    std::string_view rest = pending_;
    if (!take(rest, open_tag)) break;
    const size_t tag_end = pending_.size() - rest.size();
    const bool may_end = pending_.find(close_tag, tried_ - std::min(tried_, close_tag.size() - 1)) != npos;
    Reading reading = read_call(rest, tools_, may_end, finished);
    tried_ = pending_.size();
    if (reading.unfinished && !finished) break;
    const size_t size = reading.call ? pending_.size() - rest.size() : tag_end;
    release(size, std::move(reading.call));
  }
  if (tools_.empty() || (finished && !after_call_)) release(pending_.size(), {});
  return parts;
}

}  // namespace silt
