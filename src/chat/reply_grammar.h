// The grammar of a whole reply: free reasoning, and then JSON or tool calls.
#pragma once

#include "chat/reply_reader.h"
#include "grammar/grammar.h"

namespace silt {

struct ReplyShape {
  std::optional<JsonValue> schema;  // of the answer
  bool needs_call = false;
  CallFormat format = CallFormat::none;
  ReplyParser::Start start = ReplyParser::Start::raw;
  bool may_think = false;  // whether it may open a think block itself
};

// Whether anything about the reply must be enforced.
bool needs_grammar(const ReplyShape& shape, const ReplyRules& rules);

// Fails, naming the cause, for the answer's schema or a strict tool's if it cannot be enforced.
Expr reply_grammar(Grammar& grammar, const ReplyShape& shape, const ReplyRules& rules);

}  // namespace silt
