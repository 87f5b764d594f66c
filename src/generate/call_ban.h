// Token masks that keep a model from beginning a call, though its prompt shows tools.
#pragma once

#include "chat/tool_calls.h"

namespace silt {

class CallBan {
 public:
  CallBan(const Tokenizer& tokenizer, CallFormat format);

  // Bit t % 32 of word t / 32. A token that opens a call is never allowed. Where the vocabulary has none, the answer
  // may not begin with a part of the opening.
  std::span<const uint32_t> allowed(bool begins_answer) const { return begins_answer ? first_ : later_; }

 private:
  std::vector<uint32_t> first_;
  std::vector<uint32_t> later_;
};

}  // namespace silt
