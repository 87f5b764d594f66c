// A chat template as runs of tokens, from which the learner puts thousands of conversations together.
#pragma once

#include "generate/assistant.h"

namespace silt {

using Tokens = std::vector<int32_t>;

inline Tokens joined(Tokens first, std::span<const int32_t> second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

// From the end of a question to the start of its reply.
struct Closing {
  Tokens tokens;
  bool thinking = false;
  ReplyParser::Start start = ReplyParser::Start::answer;
};

struct ChatFormat {
  // Fails if the template changes or drops messages.
  explicit ChatFormat(Assistant& assistant);

  bool takes_system() const { return !before_system.empty(); }

  // These three have an entry for each mode: without thinking, and then with it if the template has a switch.
  std::vector<Tokens> openings;       // up to the first question, without a system prompt of the user's
  std::vector<Tokens> before_system;  // none if the template refuses one
  std::vector<Closing> closings;

  Tokens after_system;
  Tokens after_question;  // of an earlier turn
  Tokens after_reply;
  Tokens end_of_reply;  // the token that stops a reply, if there is one
  std::string lead;     // the space before a message, as in "User: Hello", which is a part of its first token
  int turn_end = 0;     // where in a closing the user's turn ends
};

}  // namespace silt
