#include "cli/speak.h"

#include <utility>

#include "base/error.h"
#include "cli/console.h"

namespace silt {

Request make_request(const Assistant& assistant, const Prompt& prompt, const ReplyOptions& options) {
  Request request = assistant.request(prompt, options.sampling);
  request.max_tokens = options.max_tokens.value_or(request.max_tokens);
  return request;
}

Reply speak(Assistant& assistant, Request request, ReplyParser::Start start, const std::atomic<bool>& interrupted) {
  bool reasoning_open = false;
  const auto close_reasoning = [&] {
    if (std::exchange(reasoning_open, false)) print_aside("\n");
  };
  request.is_wanted = [&] { return !interrupted; };
  ReplyStream stream(assistant, std::move(request), start);
  while (!stream.has_ended()) {
    const ReplyText piece = stream.next();
    if (!piece.reasoning.empty()) {
      print_aside(piece.reasoning);
      reasoning_open = true;
    }
    if (!piece.answer.empty()) {
      close_reasoning();
      print(piece.answer);
    }
  }
  close_reasoning();
  if (!stream.reply().text.answer.ends_with('\n')) print("\n");
  return stream.reply();
}

void explain_ending(const Reply& reply) {
  if (reply.finish == Finish::cancelled) return;
  const std::string_view remedy = reply.finish == Finish::context ? "the context is full" : "raise --max-tokens";
  if (reply.still_thinking && reply.finish == Finish::stop) {
    note("the model stopped while it was still thinking, so there is no answer; try again, or use --no-think");
  } else if (reply.still_thinking) {
    note(
        text("the model ran out of tokens while it was still thinking, so there is no answer ({}); --no-think skips "
             "the thinking",
             remedy));
  } else if (reply.finish != Finish::stop) {
    note(text("the reply was cut off after {} tokens ({})", reply.tokens.size(), remedy));
  }
}

}  // namespace silt
