#include "generate/reply.h"

#include <utility>

#include "base/error.h"

namespace silt {

ReplyStream::ReplyStream(Assistant& assistant, Request request, ReplyParser::Start start)
    : assistant_(assistant), decoder_(assistant.tokenizer(), start), scheduler_(assistant.engine()) {
  request.on_token = [this](const Sampled& sampled) {
    reply_.tokens.push_back(sampled.token);
    add(decoder_.feed(sampled.token));
    return true;
  };
  request.on_verified = [this](int drafted, int accepted) {
    reply_.drafted += drafted;
    reply_.accepted += accepted;
  };
  request.on_finish = [this](Finish finish) {
    ended_ = true;
    reply_.finish = finish;
    reply_.still_thinking = decoder_.is_thinking();
    add(decoder_.finish(finish));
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

void ReplyStream::add(const ReplyDelta& delta) {
  for (const ReplyPiece& piece : delta) {
    for (ReplyText* to : {&piece_, &reply_.text}) {
      (piece.kind == ReplyPiece::Kind::reasoning ? to->reasoning : to->answer) += piece.text;
    }
  }
}

}  // namespace silt
