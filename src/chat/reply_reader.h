// Turns a reply's bytes into what a client gets: reasoning, the answer up to a stop sequence, and tool calls.
#pragma once

#include "chat/reply_parser.h"
#include "chat/tool_calls.h"

namespace silt {

struct ReplyRules {
  static constexpr int max_calls_at_once = 64;
  static constexpr int max_equal_calls = 3;

  std::vector<std::string> stops;  // looked for in the answer only
  std::vector<Tool> tools;
  int max_calls = max_calls_at_once;
};

// In this order.
struct ReplyDelta {
  std::string reasoning;
  std::string answer;
  std::vector<ToolCall> calls;
};

class ReplyReader {
 public:
  ReplyReader(ReplyParser::Start start, ReplyRules rules);
  ReplyReader(const ReplyReader&) = delete;
  ReplyReader& operator=(const ReplyReader&) = delete;

  ReplyDelta feed(std::string_view bytes) { return read(parser_.feed(bytes), false); }
  ReplyDelta finish() { return read(parser_.finish(), true); }

  bool is_thinking() const { return parser_.thinking(); }

  // Calls at the end of the reasoning count if no answer follows: the model forgot to close its reasoning first.
  bool reasoning_ends_with_call() const { return !held_.empty(); }

  // Whether a stop sequence or a limit on calls has ended the reply.
  bool is_done() const { return stop_.has_value() || has_enough_calls_; }
  const std::optional<std::string>& stop() const { return stop_; }
  bool has_calls() const { return !calls_.empty(); }

 private:
  ReplyDelta read(const ReplyText& piece, bool finished);
  std::string cut_at_stop(std::string_view answer, bool finished);
  void release_held(ReplyDelta& delta);
  void add_call(const ToolCall& call, ReplyDelta& delta);

  ReplyRules rules_;
  ReplyParser parser_;
  CallFinder in_reasoning_;
  CallFinder in_answer_;
  std::vector<CallFinder::Part> held_;
  std::string unsure_;  // the end of the answer, which may begin a stop sequence
  std::optional<std::string> stop_;
  std::vector<ToolCall> calls_;
  bool has_enough_calls_ = false;
};

}  // namespace silt
