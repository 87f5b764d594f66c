#include "generate/prompter.h"

#include <algorithm>

#include "base/error.h"

namespace silt {
namespace {

constexpr int shortest_shared_start = 16;  // tokens

// Empty if the template refuses.
std::string try_render(const ChatTemplate& chat, const std::vector<Message>& messages, const ChatOptions& options) {
  try {
    std::string joined;
    for (const PromptPart& part : chat.render(messages, options)) joined += part.text;
    return joined;
  } catch (const Error&) {
    return "";
  }
}

// Templates print no ids, so only its place says which call a result answers.
void order_results(std::vector<Message>& messages) {
  for (auto caller = messages.begin(); caller != messages.end(); ++caller) {
    if (caller->tool_calls.empty()) continue;
    std::unordered_map<std::string_view, size_t> places;
    for (const ToolCall& call : caller->tool_calls) places.emplace(call.id, places.size());
    const auto end = std::find_if(caller + 1, messages.end(), [](const Message& next) { return next.role != "tool"; });
    std::ranges::stable_sort(caller + 1, end, {}, [&](const Message& result) {
      const auto found = places.find(result.tool_call_id);
      return found == places.end() ? places.size() : found->second;
    });
  }
}

}  // namespace

Prompter::Prompter(Assistant& assistant) : assistant_(assistant) {
  if (!assistant.template_source()) return;
  const ChatTemplate& chat = assistant.chat_template();
  call_format_ = find_call_format(*assistant.template_source());
  const std::vector<Message> greeting{{"user", "Hello"}};

  const std::string late = try_render(chat, {greeting[0], {"system", "Later"}}, {});
  takes_late_system_ = late.find("Later", late.find("Hello")) != std::string::npos;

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

// A late system message stays in its place, since moving it would change all that was computed after the first. Where
// the template refuses it, it joins the message before: a user's turn of its own would end a tool loop.
std::vector<Message> Prompter::arrange(std::vector<Message> messages) const {
  order_results(messages);
  std::vector<Message> arranged;
  for (Message& message : messages) {
    if (message.role == "developer") message.role = "system";
    if (message.role != "system" || arranged.empty()) {
      arranged.push_back(std::move(message));
    } else if (arranged.back().role == "system") {
      arranged.back().content += "\n\n" + message.content;
    } else if (takes_late_system_) {
      arranged.push_back({"system", std::move(message.content)});
    } else {
      const std::string marked = "<system>\n" + message.content + "\n</system>";
      if (arranged.back().role == "assistant") {
        arranged.push_back({"user", marked});
      } else {
        arranged.back().content += "\n\n" + marked;
      }
    }
  }
  return arranged;
}

ConversationPrompt Prompter::prompt(Conversation conversation) const {
  if (conversation.messages.empty()) fail("there are no messages");
  if (!conversation.tools.items().empty() && call_format_ == CallFormat::none) {
    fail("'tools' cannot be used: this model's chat template has no <tool_call> format");
  }
  std::vector<Message> messages = arrange(std::move(conversation.messages));
  std::string opening;
  if (conversation.may_continue && messages.back().role == "assistant" && messages.back().tool_calls.empty()) {
    opening = std::move(messages.back().content);
    messages.pop_back();
    if (!opening.empty()) conversation.thinking = false;
  }
  if (conversation.effort && !efforts_.empty()) {
    const auto enough = std::ranges::lower_bound(efforts_, *conversation.effort);
    conversation.variables.set("reasoning_effort",
                               reasoning_efforts[enough == efforts_.end() ? efforts_.back() : *enough]);
  }
  const ChatOptions options{.thinking = conversation.thinking,
                            .tools = conversation.tools.items().empty() ? "" : conversation.tools.dump(),
                            .variables = conversation.variables.dump()};
  Prompt prompt = assistant_.chat_prompt(messages, options, conversation.only_counted);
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
  for (const PromptPart& part : assistant_.chat_template().render(messages, options)) {
    for (size_t at = 0; !part.from_user && (at = part.text.find(marker, at)) != std::string::npos; ++at) ++turns;
  }
  if (turns < starts.size()) landmarks.push_back(starts[turns]);
  return landmarks;
}

}  // namespace silt
