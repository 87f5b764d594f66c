#include "chat/reply_reader.h"

#include <algorithm>
#include <utility>

namespace silt {

ReplyReader::ReplyReader(ReplyParser::Start start, ReplyRules rules, bool whole_tags)
    : rules_(std::move(rules)),
      parser_(start, whole_tags),
      in_reasoning_(rules_.tools, CallFormat::none),
      in_answer_(rules_.tools, rules_.format) {}

ReplyDelta ReplyReader::read(const ReplyText& piece, ReplyEnd ending) {
  if (is_done()) return {};
  read_reasoning(piece.reasoning, parser_.thinking() ? ending : ReplyEnd::cut_off);
  for (ReplyPiece& part : in_answer_.feed(piece.answer, ending)) {
    release_reasoning(in_reasoning_.reply().size());
    const bool is_text = part.kind == ReplyPiece::Kind::answer;
    add_answer(is_text ? part.text : "", !is_text);
    if (!is_text) add_to_call(std::move(part));
  }
  if (ending != ReplyEnd::not_yet) add_answer("", true);
  const auto held_calls = std::ranges::count(held_, ReplyPiece::Kind::call_end, &ReplyPiece::kind);
  if (ending != ReplyEnd::not_yet && (held_calls == 0 || rules_.max_calls == 0)) {
    release_reasoning(in_reasoning_.reply().size());
  } else if (ending != ReplyEnd::not_yet || held_calls > ReplyRules::max_calls_at_once) {
    for (ReplyPiece& part : std::exchange(held_, {})) add_to_call(std::move(part));
  }
  return std::exchange(delta_, {});
}

void ReplyReader::read_reasoning(std::string_view reasoning, ReplyEnd ending) {
  if (reasoning.empty() && in_reasoning_.reply().empty()) return;
  for (ReplyPiece& part : in_reasoning_.feed(reasoning, ending)) {
    if (part.kind == ReplyPiece::Kind::answer) {
      release_reasoning(in_reasoning_.text_end());
    } else if (!held_.empty() && held_.back().kind == part.kind) {
      held_.back().text += part.text;
    } else {
      held_.push_back(std::move(part));
    }
  }
}

// Calls that something follows were only thought about.
void ReplyReader::release_reasoning(size_t end) {
  held_.clear();
  if (end <= text_.reasoning.size()) return;
  const std::string_view added = in_reasoning_.reply().substr(0, end).substr(text_.reasoning.size());
  delta_.push_back({ReplyPiece::Kind::reasoning, std::string(added)});
  text_.reasoning += added;
}

// The stop sequence that is complete first counts, however the text was cut into pieces.
void ReplyReader::add_answer(std::string_view answer, bool is_last) {
  if (is_done()) return;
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
  for (size_t at = 0; !stop_ && !is_last && at < sure; ++at) {
    const std::string_view rest = std::string_view(unsure_).substr(at);
    if (std::ranges::any_of(rules_.stops, [&](const std::string& stop) { return stop.starts_with(rest); })) sure = at;
  }
  if (sure == 0) return;
  text_.answer += delta_.emplace_back(ReplyPiece{ReplyPiece::Kind::answer, unsure_.substr(0, sure)}).text;
  unsure_.erase(0, sure);
}

void ReplyReader::add_to_call(ReplyPiece piece) {
  using enum ReplyPiece::Kind;
  has_enough_calls_ = has_enough_calls_ || rules_.max_calls == 0;
  if (is_done()) return;
  if (piece.kind == call) {
    call_ = {.name = std::move(piece.text)};
    call_written_.reset();
  } else {
    call_.arguments += piece.text;
  }
  if (!call_written_ && may_be_one_too_many()) {  // what has been sent cannot be taken back
    has_enough_calls_ = piece.kind == call_end;
    return;
  }
  if (!call_written_) delta_.push_back({call, call_.name});
  const size_t written = std::exchange(call_written_, call_.arguments.size()).value_or(0);
  if (written < call_.arguments.size()) delta_.push_back({arguments, call_.arguments.substr(written)});
  if (piece.kind != call_end) return;
  delta_.push_back({call_end, ""});
  calls_.push_back(call_);
  const auto equal = std::ranges::count_if(
      calls_, [&](const ToolCall& other) { return other.name == call_.name && other.arguments == call_.arguments; });
  if (equal == ReplyRules::max_equal_calls) repeated_.push_back(calls_.size() - 1);
  has_enough_calls_ = std::ssize(calls_) == rules_.max_calls;
}

bool ReplyReader::may_be_one_too_many() const {
  return std::ranges::any_of(repeated_, [&](size_t index) {
    return calls_[index].name == call_.name && calls_[index].arguments.starts_with(call_.arguments);
  });
}

}  // namespace silt
