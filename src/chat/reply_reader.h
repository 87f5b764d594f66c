// Turns a reply's bytes into what a client gets: reasoning, the answer up to a stop sequence, and tool calls.
#pragma once

#include "chat/call_parser.h"
#include "chat/reply_parser.h"

namespace silt {

struct ReplyRules {
  static constexpr int max_calls_at_once = 64;
  static constexpr int max_equal_calls = 3;

  std::vector<std::string> stops;  // looked for in the answer's text only
  std::vector<Tool> tools;
  int max_calls = max_calls_at_once;  // with 0, the reply ends where a call would begin
  CallFormat format = CallFormat::none;
};

using ReplyDelta = std::vector<ReplyPiece>;

class ReplyReader {
 public:
  // `whole_tags` is ReplyParser's.
  ReplyReader(ReplyParser::Start start, ReplyRules rules, bool whole_tags = false);
  ReplyReader(const ReplyReader&) = delete;
  ReplyReader& operator=(const ReplyReader&) = delete;

  ReplyDelta feed(std::string_view bytes) { return read(parser_.feed(bytes), ReplyEnd::not_yet); }
  ReplyDelta finish(ReplyEnd ending = ReplyEnd::stopped) { return read(parser_.finish(), ending); }

  bool is_thinking() const { return parser_.thinking(); }
  bool is_in_code() const { return in_answer_.is_in_code(); }  // of Markdown, where a call is only quoted

  // Calls at the end of the reasoning count if no answer follows: the model forgot to close its reasoning first.
  bool reasoning_ends_with_call() const { return !held_.empty(); }

  // Whether a stop sequence or a limit on calls has ended the reply.
  bool is_done() const { return stop_.has_value() || has_enough_calls_; }
  const std::optional<std::string>& stop() const { return stop_; }

  // All that has been returned, but for a call that has not ended. The calls have no ids.
  const ReplyText& text() const { return text_; }
  const std::vector<ToolCall>& calls() const { return calls_; }

 private:
  ReplyDelta read(const ReplyText& piece, ReplyEnd ending);
  void read_reasoning(std::string_view reasoning, ReplyEnd ending);
  void release_reasoning(size_t end);
  void add_answer(std::string_view answer, bool is_last);
  void add_to_call(ReplyPiece piece);
  bool may_be_one_too_many() const;

  ReplyRules rules_;
  ReplyParser parser_;
  CallParser in_reasoning_;
  CallParser in_answer_;
  ReplyDelta delta_;
  ReplyDelta held_;     // the calls that the reasoning ends with
  std::string unsure_;  // the end of the answer, which may begin a stop sequence
  std::optional<std::string> stop_;
  ReplyText text_;
  std::vector<ToolCall> calls_;
  ToolCall call_;                       // the open one
  std::vector<size_t> repeated_;        // calls that may not come again
  std::optional<size_t> call_written_;  // of its arguments, once it has been announced
  bool has_enough_calls_ = false;
};

}  // namespace silt
