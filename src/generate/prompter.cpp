#include "generate/prompter.h"

#include <algorithm>

#include "base/error.h"

namespace silt {
namespace {

constexpr int shortest_shared_start = 16;  // tokens

// Empty if the template refuses.
std::vector<PromptPart> try_render_parts(const ChatTemplate& chat, const Messages& messages,
                                         const ChatOptions& options) {
  try {
    return chat.render(messages, options);
  } catch (const Error&) {
    return {};
  }
}

std::string try_render(const ChatTemplate& chat, const Messages& messages, const ChatOptions& options) {
  std::string joined;
  for (const PromptPart& part : try_render_parts(chat, messages, options)) joined += part.text;
  return joined;
}

bool contains(std::string_view whole, std::string_view part) { return whole.find(part) != std::string_view::npos; }

}  // namespace

Prompter::Prompter(Assistant& assistant) : assistant_(assistant) {
  if (!assistant.template_source()) return;
  const ChatTemplate& chat = assistant.chat_template();
  try_tools(chat);
  const std::vector<Message> greeting{{"user", "Hello"}};

  const std::string late = try_render(chat, {greeting[0], {"system", "Later"}}, {});
  takes_late_system_ = late.find("Later", late.find("Hello")) != std::string::npos;

  takes_system_alone_ = contains(try_render(chat, {{"system", "Alone"}}, {}), "Alone");

  const bool has_effort = assistant.template_source()->find("reasoning_effort") != std::string::npos;
  for (size_t effort = 0; has_effort && effort < reasoning_efforts.size(); ++effort) {
    const std::string variables = JsonValue::object({{"reasoning_effort", reasoning_efforts[effort]}}).dump();
    if (!try_render(chat, greeting, {.thinking = true, .variables = variables}).empty()) efforts_.push_back(effort);
  }

  const Tokenizer& tokenizer = assistant.tokenizer();
  const size_t before = tokenizer.encode(try_render(chat, greeting, {.add_generation_prompt = false})).size();
  const std::vector<int32_t> tokens = tokenizer.encode(try_render(chat, greeting, {}));
  if (before < tokens.size() && tokenizer.is_control(tokens[before])) turn_start_ = tokens[before];
}

// A template that teaches a format which is not read here is not given the tools.
void Prompter::try_tools(const ChatTemplate& chat) {
  const ChatOptions options{.tools = R"([{"type": "function", "function": {"name": "listed_tool", "description": "A",
      "parameters": {"type": "object", "properties": {"a": {"type": "string", "description": "A"}}}}}])"};
  const ToolCall call{"abcdefghi", "called_tool", R"({"a": "b"})"};
  Messages round{{"user", "Hello"},
                 {.role = "assistant", .tool_calls = {call}},
                 {.role = "tool", .content = "its_result", .tool_call_id = call.id, .name = call.name}};
  const std::string offer = try_render(chat, {round[0]}, options);
  const std::string history = try_render(chat, round, options);
  if (!contains(offer, "listed_tool")) return;
  const bool shows_calls = contains(history, call.name);
  const std::string& example = shows_calls ? history : offer;
  if (contains(example, "<tool_call>") && contains(example, "<function=")) {
    call_format_ = CallFormat::xml;
  } else if (contains(history, R"({"name": "called_tool", "parameters": {)") && !contains(history, "<tool_call>")) {
    call_format_ = CallFormat::bare_json;
  } else if (!contains(example, "<tool_call>") || (shows_calls && !contains(history, R"("called_tool")"))) {
    return;
  }
  round[1].tool_calls.push_back({"bcdefghij", "second_tool", call.arguments});
  shows_ = {true, shows_calls, contains(try_render(chat, round, options), "second_tool"),
            contains(history, "its_result")};
}

Messages Prompter::arrange(Messages messages, const JsonValue& tools) const {
  tidy_calls(messages);
  messages = place_system_messages(std::move(messages), takes_late_system_);
  const auto first = first_turn(messages);
  if (first == messages.end() ? !takes_system_alone_ : first->role == "tool" || !first->tool_calls.empty()) {
    add_opening_turn(messages);
  }
  if (!shows_.tools && !tools.items().empty()) spell_tools(messages, tools);
  if (!shows_.calls) spell_calls(messages, call_format_);
  if (!shows_.parallel_calls) messages = separate_calls(std::move(messages));
  return shows_.results ? std::move(messages) : spell_results(std::move(messages));
}

// Clients trim their histories, often into shapes that a template rejects, and then send them with every turn.
Prompt Prompter::render_mended(Messages& messages, const ChatOptions& options, bool only_counted) const {
  try {
    return assistant_.chat_prompt(messages, options, only_counted);
  } catch (const PromptTooLong&) {
    throw;
  } catch (const Error&) {
    Messages opened = messages;
    add_opening_turn(opened);
    Messages plain = alternate_turns(messages, call_format_);
    for (Messages* mended : {&opened, &plain}) {
      if (try_render(assistant_.chat_template(), *mended, options).empty()) continue;
      messages = std::move(*mended);
      return assistant_.chat_prompt(messages, options, only_counted);
    }
    throw;
  }
}

ConversationPrompt Prompter::prompt(Conversation conversation) const {
  if (conversation.messages.empty()) fail("there are no messages");
  Messages& given = conversation.messages;
  std::string opening;
  if (conversation.may_continue && given.back().role == "assistant" && given.back().tool_calls.empty()) {
    opening = std::move(given.back().content);
    given.pop_back();
    if (!opening.empty()) conversation.thinking = false;
  }
  Messages messages = arrange(std::move(given), conversation.tools);
  if (conversation.effort && !efforts_.empty()) {
    const auto enough = std::ranges::lower_bound(efforts_, *conversation.effort);
    conversation.variables.set("reasoning_effort",
                               reasoning_efforts[enough == efforts_.end() ? efforts_.back() : *enough]);
  }
  const ChatOptions options{
      .thinking = conversation.thinking,
      .tools = !shows_.tools || conversation.tools.items().empty() ? "" : conversation.tools.dump(),
      .variables = conversation.variables.dump()};
  Prompt prompt = render_mended(messages, options, conversation.only_counted);
  std::vector<int> landmarks = find_landmarks(prompt.tokens, std::move(messages), options);
  if (!opening.empty()) {
    const std::vector<PromptPart> parts{{prompt.start == ReplyParser::Start::thinking ? "\n</think>\n\n" : ""},
                                        {opening, true}};
    const auto context = conversation.only_counted ? std::nullopt : std::optional(assistant_.engine().context());
    for (const int32_t token : assistant_.tokenizer().encode(parts, context)) prompt.tokens.push_back(token);
    prompt.start = ReplyParser::Start::raw;
  }
  return {std::move(prompt), std::move(landmarks)};
}

// The end of the first message, which other conversations share; of the user's last, after which a new turn rewrites
// everything; and of the very last, since the template may write this reply's beginning differently once it is history.
std::vector<int> Prompter::find_landmarks(std::span<const int32_t> tokens, std::vector<Message> messages,
                                          ChatOptions options) const {
  std::vector<int> starts;
  for (int at = 0; at < std::ssize(tokens); ++at) {
    if (tokens[at] == turn_start_) starts.push_back(at);
  }
  if (starts.size() < 2) return {};
  std::vector<int> landmarks{starts.back()};
  if (starts[1] >= shortest_shared_start) landmarks.push_back(starts[1]);
  if (messages.back().role == "user") return landmarks;

  while (!messages.empty() && messages.back().role != "user") messages.pop_back();
  if (messages.empty()) return landmarks;
  options.add_generation_prompt = false;
  const std::string_view marker = assistant_.tokenizer().bytes(*turn_start_);
  size_t turns = 0;
  for (const PromptPart& part : try_render_parts(assistant_.chat_template(), messages, options)) {
    for (size_t at = 0; !part.from_user && (at = part.text.find(marker, at)) != std::string::npos; ++at) ++turns;
  }
  if (turns < starts.size()) landmarks.push_back(starts[turns]);
  return landmarks;
}

}  // namespace silt
