#include "chat/reply_parser.h"

#include <algorithm>
#include <utility>

#include "text/characters.h"

namespace silt {
namespace {

constexpr std::string_view think_tag = "<think>";
constexpr std::string_view think_end_tag = "</think>";
constexpr std::string_view blanks = " \t\r\n";

// How many of the first bytes could begin one character.
size_t viable_size(std::string_view bytes) {
  size_t size = std::min<size_t>(bytes.size(), 3);
  const auto completes = [&](char filler) {
    return character_at(std::string(bytes.substr(0, size)) + std::string(3, filler), 0).size > size;
  };
  while (size > 0 && !completes('\x80') && !completes('\xBF')) --size;
  return size;
}

}  // namespace

ReplyParser::ReplyParser(Start start, bool whole_tags)
    : state_(start == Start::raw      ? State::answer
             : start == Start::answer ? State::undecided
                                      : State::before_reasoning),
      whole_tags_(whole_tags) {}

ReplyParser::Start ReplyParser::start_after(std::span<const PromptPart> prompt) {
  std::string ending;
  for (const PromptPart& part : prompt) {
    if (part.from_user) {
      ending.clear();
    } else {
      ending += part.text;
    }
  }
  ending.erase(ending.find_last_not_of(blanks) + 1);
  return ending.ends_with(think_tag) ? Start::thinking : Start::answer;
}

ReplyText ReplyParser::feed(std::string_view bytes) {
  bytes_ += bytes;
  return divide(false);
}

ReplyText ReplyParser::finish() { return divide(true); }

bool ReplyParser::thinking() const { return state_ == State::before_reasoning || state_ == State::reasoning; }

// The longest run that could have begun a character becomes one U+FFFD, as Unicode recommends.
void ReplyParser::take_characters(bool finished) {
  std::string_view rest = bytes_;
  while (true) {
    const size_t valid = valid_utf8_size(rest);
    pending_ += rest.substr(0, valid);
    rest.remove_prefix(valid);
    const size_t viable = viable_size(rest);
    if (rest.empty() || (viable == rest.size() && !finished)) break;
    pending_ += to_utf8(replacement_character);
    rest.remove_prefix(std::max<size_t>(viable, 1));
  }
  bytes_.erase(0, bytes_.size() - rest.size());
}

ReplyText ReplyParser::divide(bool finished) {
  take_characters(finished);
  ReplyText result;
  if (state_ == State::undecided) decide(finished);
  if (state_ == State::before_reasoning && drop_newlines()) state_ = State::reasoning;
  if (state_ == State::reasoning) read_reasoning(result.reasoning, finished);
  if (state_ == State::before_answer && drop_newlines()) state_ = State::answer;
  if (state_ == State::answer) result.answer = std::exchange(gap_, {}) + std::exchange(pending_, {});
  return result;
}

void ReplyParser::decide(bool finished) {
  const size_t space = pending_.find_first_not_of(blanks);
  gap_.append(pending_, 0, space);
  pending_.erase(0, space);
  if (pending_.starts_with(think_tag)) {
    gap_.clear();
    pending_.erase(0, think_tag.size());
    state_ = State::before_reasoning;
  } else if (finished || !think_tag.starts_with(pending_)) {
    state_ = State::answer;
  }
}

void ReplyParser::read_reasoning(std::string& reasoning, bool finished) {
  const size_t close = find_close(finished);
  const size_t end = std::string_view(pending_).substr(0, close).find_last_not_of('\n') + 1;
  if (end > 0) reasoning = std::exchange(gap_, {}) + pending_.substr(0, end);
  gap_.append(close - end, '\n');
  pending_.erase(0, close);
  if (!pending_.starts_with(think_end_tag)) return;
  gap_.clear();
  pending_.erase(0, think_end_tag.size());
  state_ = State::before_answer;
}

// Where the closing tag begins, or a start of it that the text ends with.
size_t ReplyParser::find_close(bool finished) {
  for (size_t at = 0; at < pending_.size(); last_ = pending_[at++]) {
    const std::string_view rest = std::string_view(pending_).substr(at);
    const bool is_quoted = whole_tags_ && quote_ != 0 && last_ == quote_;
    if (rest.starts_with(think_end_tag) ? !is_quoted : !whole_tags_ && !finished && think_end_tag.starts_with(rest)) {
      return at;
    }
    if (rest[0] == '\n' || rest[0] == quote_) {
      quote_ = 0;
    } else if (rest[0] == '`' || (rest[0] == '"' && quote_ == 0)) {
      quote_ = rest[0];
    }
  }
  return pending_.size();
}

// Returns whether other text follows them.
bool ReplyParser::drop_newlines() { return !pending_.erase(0, pending_.find_first_not_of('\n')).empty(); }

}  // namespace silt
