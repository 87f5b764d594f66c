#include "learn/common/chat_format.h"

#include <algorithm>

#include "base/error.h"

namespace silt {
namespace {

constexpr std::string_view placeholder = "TEXT-GOES-HERE";
constexpr int64_t lesson_time = 1'781'524'800;  // 15 June 2026, so that a lesson is the same on every day

std::vector<PromptPart> render_roles(Assistant& assistant, std::initializer_list<const char*> roles, bool thinking) {
  std::vector<Message> messages;
  for (const char* role : roles) messages.push_back({role, std::string(placeholder)});
  return assistant.chat_template().render(messages, {.thinking = thinking, .time = lesson_time});
}

std::string whole_text(const std::vector<PromptPart>& parts) {
  std::string whole;
  for (const PromptPart& part : parts) whole += part.text;
  return whole;
}

// What the template puts before, between and after the messages, but for their leading spaces.
std::vector<Tokens> gaps(const Tokenizer& tokenizer, const std::vector<PromptPart>& parts, size_t messages) {
  const std::string whole = whole_text(parts);
  std::vector<Tokens> between;
  for (size_t from = 0, to = 0; to != std::string::npos; from = to + placeholder.size()) {
    to = whole.find(placeholder, from);
    PromptPart gap{whole.substr(from, to - from)};
    if (to != std::string::npos && gap.text.ends_with(' ')) gap.text.pop_back();
    between.push_back(tokenizer.encode({&gap, 1}));
  }
  if (between.size() != messages + 1 || between.back().empty()) {
    fail("the chat template changes the messages or does not end them, so the model cannot be taught");
  }
  return between;
}

}  // namespace

ChatFormat::ChatFormat(Assistant& assistant) {
  const Tokenizer& tokenizer = assistant.tokenizer();
  if (whole_text(render_roles(assistant, {"user"}, false)).find(text(" {}", placeholder)) != std::string::npos)
    lead = " ";
  for (const bool thinking : {false, true}) {
    if (thinking && !assistant.chat_template().has_thinking_switch()) break;
    const std::vector<PromptPart> parts = render_roles(assistant, {"user"}, thinking);
    const std::vector<Tokens> around = gaps(tokenizer, parts, 1);
    const ReplyParser::Start start = ReplyParser::start_after(parts);
    closings.push_back({around[1], thinking || start == ReplyParser::Start::thinking, start});
    openings.push_back(around[0]);
  }
  const std::vector<Tokens> turns = gaps(tokenizer, render_roles(assistant, {"user", "assistant", "user"}, false), 3);
  after_question = turns[1];
  after_reply = turns[2];
  try {
    for (size_t mode = 0; mode < closings.size(); ++mode) {
      const std::vector<Tokens> around = gaps(tokenizer, render_roles(assistant, {"system", "user"}, mode > 0), 2);
      before_system.push_back(around[0]);
      if (mode == 0) after_system = around[1];
    }
  } catch (const Error&) {
    before_system.clear();
  }

  const auto stop = std::ranges::find_first_of(after_reply, tokenizer.stop_tokens());
  if (stop != after_reply.end()) end_of_reply = {*stop};
  const Tokens& closing = closings.front().tokens;
  const auto end = std::ranges::find_first_of(closing, end_of_reply);
  if (end != closing.end()) turn_end = static_cast<int>(end - closing.begin());
  if (turn_end >= std::ssize(after_question))
    fail("the chat template does not end earlier messages as it does the last");
}

}  // namespace silt
