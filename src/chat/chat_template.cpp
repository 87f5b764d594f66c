#include "chat/chat_template.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "jinja/builtins.h"
#include "jinja/json.h"
#include "jinja/template.h"
#include "text/characters.h"

namespace silt {
namespace {

using jinja::Items;
using jinja::Kind;
using jinja::Origin;
using jinja::Value;
using jinja::Values;

constexpr size_t max_config_bytes = 16'000'000;

// Templates splice these into control tokens, as in '<|' + role + '|>'.
constexpr auto usual_roles = std::to_array<std::string_view>(
    {"system", "developer", "user", "assistant", "tool", "function", "ipython", "model", "observation"});

Value user_text(std::string_view bytes) {
  const size_t valid = valid_utf8_size(bytes);
  if (valid < bytes.size()) fail("a message is not UTF-8 at byte {}", valid + 1);
  return Value::of_string(bytes, Origin::user);
}

Value parse_as(Kind kind, std::string_view json, std::string_view what) {
  Value value = jinja::from_json(json, what);
  if (!value.is(kind))
    fail("{} must be a JSON {}, not {}", what, kind == Kind::dict ? "object" : "list", value.describe());
  return value;
}

Value to_value(const ToolCall& call) {
  Items function;
  function.set("name", user_text(call.name));
  function.set("arguments", call.arguments.empty() ? Value(Items())
                                                   : parse_as(Kind::dict, call.arguments, "a tool call's arguments"));
  Items fields;
  if (!call.id.empty()) fields.set("id", user_text(call.id));
  fields.set("type", Value::of_string("function"));
  fields.set("function", Value(std::move(function)));
  return Value(std::move(fields));
}

Value content_parts(const Message& message) {
  Values parts;
  const auto add = [&](std::string_view type, std::optional<std::string_view> words) {
    Items part;
    part.set("type", Value::of_string(type));
    if (words) part.set("text", user_text(*words));
    parts.emplace_back(std::move(part));
  };
  const std::string_view content = message.content;
  size_t done = 0;
  for (const PlacedImage& image : message.images) {
    if (image.offset > done) add("text", content.substr(done, image.offset - done));
    add("image", std::nullopt);
    done = image.offset;
  }
  if (done < content.size() || parts.empty()) add("text", content.substr(done));
  return Value(std::move(parts));
}

Value to_value(const Message& message, bool needs_parts) {
  Items fields;
  if (!message.reasoning.empty()) fields.set("thinking", user_text(message.reasoning));
  const bool usual = std::ranges::find(usual_roles, message.role) != usual_roles.end();
  fields.set("role", usual ? Value::of_string(message.role) : user_text(message.role));
  fields.set("content", needs_parts || !message.images.empty() ? content_parts(message) : user_text(message.content));
  if (!message.reasoning.empty()) fields.set("reasoning_content", user_text(message.reasoning));
  Values calls;
  for (const ToolCall& call : message.tool_calls) calls.push_back(to_value(call));
  if (!calls.empty()) fields.set("tool_calls", Value(std::move(calls)));
  if (!message.tool_call_id.empty()) fields.set("tool_call_id", user_text(message.tool_call_id));
  if (!message.name.empty()) fields.set("name", user_text(message.name));
  return Value(std::move(fields));
}

std::vector<PromptPart> to_parts(const jinja::Text& prompt) {
  std::vector<PromptPart> parts;
  for (size_t at = 0, end = 0; at < prompt.size(); at = end) {
    end = prompt.origin_end(at);
    parts.push_back({std::string(prompt.bytes().substr(at, end - at)), prompt.origin(at) == Origin::user});
  }
  return parts;
}

std::string token_text(const Tokenizer& tokenizer, std::optional<int32_t> token) {
  return std::string(token ? tokenizer.bytes(*token) : "");
}

std::optional<std::string> template_in_config(const Path& path) {
  const std::string name = path.string();
  const Value config = parse_as(Kind::dict, read_file(path, max_config_bytes), name);
  const Value entry = jinja::attribute(config, "chat_template");
  if (!jinja::truthy(entry)) return {};
  if (entry.is_string()) return std::string(entry.bytes());
  if (!entry.is(Kind::list)) fail("chat_template in {} is {}, not a string or a list", name, entry.describe());
  for (const Value& named : entry.items().values) {
    const Value source = jinja::attribute(named, "template");
    if (source.is_string() && jinja::equal(jinja::attribute(named, "name"), Value::of_string("default"))) {
      return std::string(source.bytes());
    }
  }
  fail("no chat template in {} is named 'default'; choose one with --chat-template", name);
}

}  // namespace

std::optional<std::string> find_chat_template(const ModelFile& file) {
  if (file.container == Container::gguf) {
    constexpr std::string_view key = "tokenizer.chat_template";
    return file.metadata.has(key) ? std::optional(file.metadata.string(key)) : std::nullopt;
  }
  const Path own_file = file.path / "chat_template.jinja";
  if (std::filesystem::exists(own_file)) return read_file(own_file, jinja::max_source_bytes);
  const Path config = file.path / "tokenizer_config.json";
  return std::filesystem::exists(config) ? template_in_config(config) : std::nullopt;
}

struct ChatTemplate::Parsed {
  Parsed(const std::string& source, const BoundaryTokens& tokens) : program(source) {
    constants.set("documents", Value::none());
    if (!tokens.start.empty()) constants.set("bos_token", Value::of_string(tokens.start));
    if (!tokens.end.empty()) constants.set("eos_token", Value::of_string(tokens.end));
  }

  jinja::Template program;
  Items constants;
  std::string no_tools;      // "[]" for a template that cannot do without the list
  bool needs_parts = false;  // it would drop a content that is a string, as SmolVLM's first template does
};

ChatTemplate::ChatTemplate(const std::string& source, const BoundaryTokens& tokens)
    : parsed_(std::make_unique<Parsed>(source, tokens)) {
  const auto greets = [&](const char* tools) {
    try {
      return !render({{"user", "Hello"}}, {.tools = tools}).empty();
    } catch (const Error&) {
      return false;
    }
  };
  if (source.find("tools") != std::string::npos && !greets("") && greets("[]")) parsed_->no_tools = "[]";

  const auto shows_content = [&] {
    try {
      return std::ranges::any_of(render({{"user", "Hello"}}, {}), &PromptPart::from_user);
    } catch (const Error&) {
      return false;
    }
  };
  if (source.find("image") != std::string::npos && !shows_content()) {
    parsed_->needs_parts = true;
    parsed_->needs_parts = shows_content();
  }
}

ChatTemplate::ChatTemplate(const std::string& source, const Tokenizer& tokenizer)
    : ChatTemplate(source, BoundaryTokens{token_text(tokenizer, tokenizer.start_token()),
                                          token_text(tokenizer, tokenizer.end_token())}) {}

ChatTemplate::~ChatTemplate() = default;

std::vector<PromptPart> ChatTemplate::render(const std::vector<Message>& messages, const ChatOptions& options) const {
  Items variables;
  if (!options.variables.empty()) variables = parse_as(Kind::dict, options.variables, "the template variables").items();
  const Items& constants = parsed_->constants;
  for (size_t index = 0; index < constants.keys.size(); ++index) {
    if (!variables.find(constants.keys[index])) variables.set(constants.keys[index], constants.values[index]);
  }
  Values conversation;
  for (const Message& message : messages) conversation.push_back(to_value(message, parsed_->needs_parts));
  variables.set("messages", Value(std::move(conversation)));
  const std::string& tools = options.tools.empty() ? parsed_->no_tools : options.tools;
  variables.set("tools", tools.empty() ? Value::none() : parse_as(Kind::list, tools, "the tools"));
  variables.set("add_generation_prompt", Value::of_boolean(options.add_generation_prompt));
  if (options.thinking) variables.set("enable_thinking", Value::of_boolean(*options.thinking));
  const jinja::FixedTime time(options.time);
  return to_parts(parsed_->program.render(variables));
}

bool ChatTemplate::has_thinking_switch() const {
  const std::vector<Message> chat = {{"user", "Hello"}};
  return render(chat, {.thinking = true}) != render(chat, {.thinking = false});
}

}  // namespace silt
