#include "chat/reply.h"

#include "base/error.h"

namespace silt {

Reply generate_reply(Assistant& assistant, Request request, ReplyParser::Start start,
                     const std::function<bool(const ReplyText&)>& on_text) {
  Reply reply;
  ReplyParser parser(start);
  const auto pass_on = [&](const ReplyText& piece) {
    reply.text.reasoning += piece.reasoning;
    reply.text.answer += piece.answer;
    return on_text(piece);
  };
  request.on_token = [&](const Sampled& sampled) {
    reply.tokens.push_back(sampled.token);
    return pass_on(parser.feed(assistant.tokenizer().bytes(sampled.token)));
  };
  request.on_checked = [&](int drafted, int accepted) {
    reply.drafted += drafted;
    reply.accepted += accepted;
  };
  request.on_finish = [&](Finish finish) { reply.finish = finish; };

  Scheduler scheduler(assistant.engine());
  scheduler.add(std::move(request));
  scheduler.run();
  if (reply.finish == Finish::failed) {
    fail("{} gives logits that are not numbers; its weights are damaged", assistant.file().path.string());
  }
  reply.still_thinking = parser.thinking();
  pass_on(parser.finish());
  return reply;
}

}  // namespace silt
