#include "chat/reply_reader.h"

#include <algorithm>

namespace silt {

ReplyReader::ReplyReader(ReplyParser::Start start, ReplyRules rules)
    : rules_(std::move(rules)), parser_(start), in_reasoning_(rules_.tools), in_answer_(rules_.tools) {}

ReplyDelta ReplyReader::read(const ReplyText& piece, bool finished) {
  ReplyDelta delta;
  if (has_enough_calls_) return delta;
  for (CallFinder::Part& part : in_reasoning_.feed(piece.reasoning, finished || !parser_.thinking())) {
    if (part.call) {
      held_.push_back(std::move(part));
    } else {
      release_held(delta);
      delta.reasoning += part.text;
    }
  }
  const std::string answer = cut_at_stop(piece.answer, finished);
  for (const CallFinder::Part& part : in_answer_.feed(answer, finished || stop_.has_value())) {
    release_held(delta);
    if (part.call) {
      add_call(*part.call, delta);
    } else if (!has_enough_calls_) {
      delta.answer += part.text;
    }
  }
  if (finished || std::ssize(held_) > ReplyRules::max_calls_at_once) {
    for (const CallFinder::Part& part : held_) add_call(*part.call, delta);
    held_.clear();
  }
  return delta;
}

void ReplyReader::release_held(ReplyDelta& delta) {
  for (const CallFinder::Part& part : held_) delta.reasoning += part.text;
  held_.clear();
}

void ReplyReader::add_call(const ToolCall& call, ReplyDelta& delta) {
  const auto equal = std::ranges::count_if(
      calls_, [&](const ToolCall& other) { return other.name == call.name && other.arguments == call.arguments; });
  has_enough_calls_ = has_enough_calls_ || equal == ReplyRules::max_equal_calls;
  if (has_enough_calls_) return;
  calls_.push_back(call);
  delta.calls.push_back(call);
  has_enough_calls_ = std::ssize(calls_) == rules_.max_calls;
}

// The stop sequence that is complete first counts, however the text was cut into pieces.
std::string ReplyReader::cut_at_stop(std::string_view answer, bool finished) {
  if (stop_) return "";
  unsure_ += answer;
  size_t sure = unsure_.size();
  size_t end = std::string::npos;
  for (const std::string& stop : rules_.stops) {
    const size_t at = unsure_.find(stop);
    if (at == std::string::npos || at + stop.size() >= end) continue;
    sure = at;
    end = at + stop.size();
    stop_ = stop;
  }
  for (size_t at = 0; !stop_ && !finished && at < sure; ++at) {
    const std::string_view rest = std::string_view(unsure_).substr(at);
    if (std::ranges::any_of(rules_.stops, [&](const std::string& stop) { return stop.starts_with(rest); })) sure = at;
  }
  std::string result = unsure_.substr(0, sure);
  unsure_.erase(0, sure);
  return result;
}

}  // namespace silt
