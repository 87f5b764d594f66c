// From the tokens of a reply to its reasoning, its answer and, given tools, its calls.
#pragma once

#include "chat/reply_reader.h"
#include "engine/scheduler.h"

namespace silt {

class ReplyDecoder {
 public:
  // Without rules there are no tool calls and no stop sequences.
  ReplyDecoder(const Tokenizer& tokenizer, ReplyParser::Start start, ReplyRules rules = {})
      : tokenizer_(tokenizer),
        has_think_token_(tokenizer.encode("</think>").size() == 1),
        reader_(start, std::move(rules), has_think_token_) {}

  // Each returns what is new, in valid UTF-8.
  ReplyDelta feed(int32_t token) { return reader_.feed(tokenizer_.bytes(token)); }
  ReplyDelta finish(Finish finish) {
    return reader_.finish(finish == Finish::stop ? ReplyEnd::stopped : ReplyEnd::cut_off);
  }

  const ReplyText& text() const { return reader_.text(); }  // so far
  bool is_thinking() const { return reader_.is_thinking(); }
  const ReplyReader& reader() const { return reader_; }

  // Whether reasoning ends only at a token that holds the whole closing tag.
  bool has_think_token() const { return has_think_token_; }

 private:
  const Tokenizer& tokenizer_;
  bool has_think_token_;
  ReplyReader reader_;
};

}  // namespace silt
