// What a reply must be: the grammar of free reasoning followed by JSON or tool calls, and the check of the result.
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

// Fails, naming the cause, if the answer's schema or a strict tool's is malformed, too large or fits no value.
Expr reply_grammar(Grammar& grammar, const ReplyShape& shape, const ReplyRules& rules);

// Validates a reply, since a grammar cannot enforce all of a schema and a stop sequence can cut the reply short.
class ReplyCheck {
 public:
  ReplyCheck(std::optional<JsonValue> schema, bool needs_call, const ReplyRules& rules);

  void add(const ReplyDelta& delta);

  // What is wrong with a reply that has ended, if anything is.
  std::optional<std::string> find_fault() const;

 private:
  std::optional<JsonValue> schema_;
  bool needs_call_;
  std::map<std::string, JsonValue> strict_tools_;
  std::string answer_;
  std::vector<ToolCall> calls_;
};

}  // namespace silt
