// Generates one reply, a piece at a time.
#pragma once

#include "generate/assistant.h"
#include "generate/reply_decoder.h"

namespace silt {

struct Reply {
  ReplyText text;
  std::vector<int32_t> tokens;  // without the stop token
  int drafted = 0;
  int accepted = 0;  // of those
  Finish finish = Finish::stop;
  bool still_thinking = false;  // it ended before its answer began
};

class ReplyStream {
 public:
  ReplyStream(Assistant& assistant, Request request, ReplyParser::Start start);

  bool has_ended() const { return ended_; }

  // What one more step adds, which may be nothing. Fails if the model's logits are not numbers.
  ReplyText next();

  const Reply& reply() const { return reply_; }

 private:
  void add(const ReplyDelta& delta);

  Assistant& assistant_;
  ReplyDecoder decoder_;
  Reply reply_;
  ReplyText piece_;
  bool ended_ = false;
  Scheduler scheduler_;
};

}  // namespace silt
