#include "chat/call_tags.h"

#include <algorithm>
#include <array>
#include <utility>

#include "text/characters.h"

namespace silt {
namespace {

constexpr size_t longest_gap = 256;  // of white space before a tag
constexpr size_t longest_tag_name = 300;
constexpr int shortest_fence = 3;

constexpr auto call_tags = std::to_array<std::pair<std::string_view, CallTag::Kind>>({
    {"<tool_call>", CallTag::Kind::call},
    {"<|python_tag|>", CallTag::Kind::call},
    {"<function=", CallTag::Kind::function},
    {"<parameter=", CallTag::Kind::parameter},
    {"</parameter>", CallTag::Kind::parameter_end},
    {"</function>", CallTag::Kind::function_end},
    {"</tool_call>", CallTag::Kind::call_end},
});

std::string_view without_quotes(std::string_view name) {
  const bool is_quoted = name.size() > 2 && name.front() == '"' && name.back() == '"';
  return is_quoted ? name.substr(1, name.size() - 2) : name;
}

}  // namespace

CallTag read_call_tag(std::string_view reply, size_t at, ReplyEnd ending) {
  using enum CallTag::Kind;
  const std::string_view ahead = reply.substr(at, longest_gap);
  const std::string_view gap = ahead.substr(0, ahead.find_first_not_of(" \t\r\n"));
  const size_t begin = at + gap.size();
  const auto found = [&](CallTag::Kind kind, size_t size = 0, std::string_view name = {}) {
    return CallTag{kind, begin, begin + size, gap.find('\n') != std::string_view::npos, name};
  };
  const std::string_view rest = reply.substr(begin);
  if (rest.empty()) return found(ending == ReplyEnd::not_yet ? undecided : end);
  const CallTag unfinished = found(ending == ReplyEnd::not_yet ? undecided : ending == ReplyEnd::cut_off ? end : none);
  for (const auto& [spelling, kind] : call_tags) {
    if (rest.size() < spelling.size() && spelling.starts_with(rest)) return unfinished;
    if (!rest.starts_with(spelling)) continue;
    if (spelling.back() == '>') return found(kind, spelling.size());
    const std::string_view room = rest.substr(spelling.size(), longest_tag_name);
    const size_t size = room.find_first_of("<>\n");
    if (size == std::string_view::npos) return room.size() < longest_tag_name ? unfinished : found(none);
    const std::string_view name = without_quotes(trim(room.substr(0, size)));
    if (name.empty() || room[size] == '<') break;
    return found(kind, spelling.size() + size + (room[size] == '>' ? 1 : 0), name);
  }
  return found(none);
}

bool begins_line(std::string_view reply, size_t at) {
  const size_t last = reply.substr(0, at).find_last_not_of(" \t");
  return last == std::string_view::npos || reply[last] == '\n';
}

void MarkdownCode::feed(char letter) {
  if (run_ > 0 && letter != mark_) end_run();
  if (letter == '`' || letter == '~') {
    mark_ = letter;
    ++run_;
  } else if (letter == '\n') {
    end_line();
  } else if (letter == ' ' || letter == '\t' || letter == '\r') {
    if (!opening_begins_line_) opening_ = 0;  // within a line, only a language's name may follow
  } else {
    line_is_blank_ = false;
    closing_ = 0;
  }
}

void MarkdownCode::end_run() {
  const bool was_in_span = span_ > 0;
  if (fence_ > 0) {
    closing_ = mark_ == fence_mark_ ? run_ : 0;
  } else if (run_ >= shortest_fence && !was_in_span && (mark_ == '`' || line_is_blank_)) {
    opening_ = run_;
    opening_begins_line_ = line_is_blank_;
    fence_mark_ = mark_;
  } else if (mark_ == '`') {
    opening_ = 0;
  }
  span_ = fence_ > 0 ? 0 : span_after_run();
  run_ = 0;
  line_is_blank_ = false;
}

void MarkdownCode::end_line() {
  fence_ = fence_ == 0 ? opening_ : closing_ >= fence_ ? 0 : fence_;
  span_ = opening_ = closing_ = 0;
  line_is_blank_ = true;
}

}  // namespace silt
