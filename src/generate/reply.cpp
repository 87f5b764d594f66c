#include "generate/reply.h"

#include <utility>

#include "base/error.h"

namespace silt {

ReplyStream::ReplyStream(Assistant& assistant, Request request, ReplyParser::Start start)
    : assistant_(assistant), parser_(start), scheduler_(assistant.engine()) {
  request.on_token = [this](const Sampled& sampled) {
    reply_.tokens.push_back(sampled.token);
    add(parser_.feed(assistant_.tokenizer().bytes(sampled.token)));
    return true;
  };
  request.on_verified = [this](int drafted, int accepted) {
    reply_.drafted += drafted;
    reply_.accepted += accepted;
  };
  request.on_finish = [this](Finish finish) {
    ended_ = true;
    reply_.finish = finish;
    reply_.still_thinking = parser_.thinking();
    add(parser_.finish());
  };
  scheduler_.add(std::move(request));
}

ReplyText ReplyStream::next() {
  scheduler_.step();
  if (reply_.finish == Finish::failed) {
    fail("{} gives logits that are not numbers; its weights are damaged", assistant_.file().path.string());
  }
  return std::exchange(piece_, {});
}

void ReplyStream::add(const ReplyText& text) {
  for (ReplyText* to : {&piece_, &reply_.text}) {
    to->reasoning += text.reasoning;
    to->answer += text.answer;
  }
}

}  // namespace silt
