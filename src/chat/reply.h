// Generates one reply, and streams its text.
#pragma once

#include "chat/assistant.h"

namespace silt {

struct Reply {
  ReplyText text;
  std::vector<int32_t> tokens;  // without the stop token
  int drafted = 0;
  int accepted = 0;  // of those
  Finish finish = Finish::stop;
  bool still_thinking = false;  // it ended before its answer began
};

// `on_text` gets each new piece, which may be empty, and returns whether to go on. Fails if the model's logits are
// not numbers.
Reply generate_reply(Assistant& assistant, Request request, ReplyParser::Start start,
                     const std::function<bool(const ReplyText&)>& on_text);

}  // namespace silt
