// Random conversations, with the rows of interest noted on the way. A router must not depend on the system prompt or
// on earlier turns, and packing many questions into one conversation varies both at little cost.
#pragma once

#include "base/random.h"
#include "learn/common/model_runner.h"

namespace silt {

class PackedChat {
 public:
  // Without a system prompt of the user's. Where thinking changes how a prompt opens, it is on half of the time.
  PackedChat(const ModelRunner& runner, Random& random);

  // With a random one, of up to `longest` tokens, or with `system`.
  PackedChat(const ModelRunner& runner, Random& random, size_t longest, std::string_view system = {});

  // Whether there is room for another turn of this many tokens.
  bool has_room(size_t tokens) const;

  // Each returns the row at which the turn ends, if a token marks it. They alternate.
  int ask(const Tokens& question);
  std::optional<int> reply(const Tokens& words);

  std::optional<int> system_end() const { return system_end_; }
  int rows() const { return static_cast<int>(text_.tokens.size()); }
  void want(int row) { text_.wanted.push_back(row); }

  // Without the tokens after the last wanted row.
  Continuation finish() &&;
  const Continuation& text() const { return text_; }

 private:
  std::optional<int> append_gap(const Tokens& gap);

  const ChatFormat* format_;
  size_t mode_;
  Continuation text_;
  std::optional<int> system_end_;
};

// The start of one of the corpus's replies.
Tokens random_reply(const ModelRunner& runner, Random& random);

// A system prompt and some turns, up to where a question starts.
Continuation random_context(const ModelRunner& runner, Random& random);

// The number of questions in a conversation.
inline size_t random_turns(Random& random) { return random.pick(std::array{1, 2, 2, 3, 4, 8}); }

}  // namespace silt
