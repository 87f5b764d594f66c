#include "chat/call_parser.h"

#include <algorithm>
#include <array>
#include <utility>

namespace silt {
namespace {

using Tag = CallTag::Kind;
using Piece = ReplyPiece::Kind;

constexpr int max_tags_in_a_row = 16;
constexpr size_t longest_json_head = 400;

// Removes the first of the words that the text begins with. Otherwise `may_follow` says whether it could yet.
bool take_any(std::string_view& rest, std::initializer_list<std::string_view> words, bool& may_follow) {
  may_follow = false;
  for (const std::string_view word : words) {
    may_follow = may_follow || word.starts_with(rest);
    if (!rest.starts_with(word)) continue;
    rest.remove_prefix(word.size());
    return true;
  }
  return false;
}

}  // namespace

std::vector<ReplyPiece> CallParser::feed(std::string_view text, ReplyEnd ending) {
  reply_ += text;
  ending_ = ending;
  if (tools_.empty()) write_text(reply_.size());
  constexpr std::array readers{&CallParser::read_text, &CallParser::read_parameters,  &CallParser::read_value,
                               &CallParser::read_json, &CallParser::read_broken_json, &CallParser::read_after_call};
  while (!tools_.empty() && (this->*readers[static_cast<size_t>(state_)])()) {
  }
  return std::exchange(pieces_, {});
}

bool CallParser::read_text() {
  for (; at_ < reply_.size(); ++at_) {
    const char letter = reply_[at_];
    if ((letter == '<' || letter == '{') && !code_.is_open()) {
      const Verdict verdict = try_call();
      if (verdict == Verdict::yes) return true;
      if (verdict == Verdict::undecided) break;
    }
    code_.feed(letter);
    if (letter == ' ' || letter == '\t' || letter == '\r' || letter == '\n') continue;
    visible_end_ = at_ + 1;
    after_call_ = is_tagged_ = false;
  }
  write_text(ending_ != ReplyEnd::not_yet && !after_call_ && at_ == reply_.size() ? at_ : visible_end_);
  return false;
}

// An opening that was cut off stays undecided, and so is never written.
CallParser::Verdict CallParser::try_call() {
  CallTag tag = tag_at(at_);
  bool is_tagged = is_tagged_;
  for (int count = 0; tag.kind == Tag::call && count < max_tags_in_a_row; ++count) {
    is_tagged = true;
    tag = tag_at(tag.end);
  }
  if (is_tagged && tag.kind == Tag::none && reply_[tag.begin] == '[') tag = tag_at(tag.begin + 1);  // a list of calls
  if (tag.kind == Tag::undecided || (tag.kind == Tag::end && is_tagged && ending_ == ReplyEnd::cut_off)) {
    return Verdict::undecided;
  }
  const bool was_tagged = std::exchange(is_tagged_, is_tagged);
  Verdict verdict = Verdict::no;
  if (tag.kind == Tag::function) {
    verdict = try_function(tag);
  } else if (tag.kind == Tag::none && reply_[tag.begin] == '{' && refused_json_ != tag.begin &&
             (is_tagged || after_call_ || begins_line(reply_, at_))) {
    begin_json(tag.begin, "");
    verdict = Verdict::yes;
  }
  if (verdict != Verdict::yes) is_tagged_ = was_tagged;
  return verdict;
}

CallParser::Verdict CallParser::try_function(const CallTag& function) {
  if (!is_tagged_ && !is_declared(function.name)) return Verdict::no;
  const CallTag next = tag_at(function.end);
  if (next.kind == Tag::undecided) return Verdict::undecided;
  if (!is_tagged_ && !after_call_ && !begins_line(reply_, at_) && !next.after_line_break) return Verdict::no;
  if (next.kind == Tag::none && reply_[next.begin] == '{') {
    begin_json(next.begin, "{\"name\": " + JsonValue(function.name).dump() + ", \"arguments\": ");
    return Verdict::yes;
  }
  if (next.kind != Tag::parameter && !next.closes() && (next.kind != Tag::end || !is_tagged_)) return Verdict::no;
  call_ = {};
  begin_call(function.name);
  write(Piece::arguments, "{");
  at_ = function.end;
  state_ = State::parameters;
  return Verdict::yes;
}

bool CallParser::read_parameters() {
  CallTag tag = tag_at(at_);
  for (; tag.kind == Tag::parameter_end; tag = tag_at(at_)) at_ = tag.end;
  if (tag.kind == Tag::undecided || (tag.kind == Tag::end && ending_ == ReplyEnd::cut_off)) return false;
  if (tag.kind != Tag::parameter) {
    write(Piece::arguments, "}");
    end_call();
  } else if (tag.end < reply_.size() || ending_ != ReplyEnd::not_yet) {
    begin_value(tag);
  }
  return state_ != State::parameters;
}

void CallParser::begin_value(const CallTag& parameter) {
  const bool is_inline = reply_[parameter.end] != '\n';
  at_ = written_ = parameter.end + (is_inline ? 0 : 1);
  value_ = {.key = std::string(parameter.name),
            .type = call_.tool ? call_.tool->types[parameter.name] : ParameterType(),
            .begin = at_,
            .is_inline = is_inline,
            .is_repeated = !call_.keys.emplace(parameter.name).second};
  state_ = State::value;
}

bool CallParser::read_value() {
  Verdict verdict = Verdict::no;
  while ((at_ = std::min(reply_.find('<', at_), reply_.size())) < reply_.size()) {
    verdict = ends_value(at_);
    if (verdict != Verdict::no) break;
    ++at_;
  }
  const bool is_whole = verdict == Verdict::yes || ending_ == ReplyEnd::stopped;
  write_value(at_ > value_.begin && reply_[at_ - 1] == '\n' ? at_ - 1 : at_, is_whole);
  if (is_whole) state_ = State::parameters;
  return is_whole;
}

void CallParser::write_value(size_t end, bool is_whole) {
  if (value_.is_repeated) return;
  const auto write_key = [&] {
    write(Piece::arguments, (std::exchange(call_.has_members, true) ? ", " : "") + JsonValue(value_.key).dump() + ": ");
  };
  const std::string_view added = std::string_view(reply_).substr(written_, end - written_);
  if (!value_.is_streaming && is_whole) {
    if (const std::optional<JsonValue> value = value_.type.read(added)) {
      write_key();
      write(Piece::arguments, value->dump(true));
    }
  } else if (value_.is_streaming || value_.type.is_string(added)) {
    const size_t skipped = value_.is_streaming ? 1 : 0;
    if (!std::exchange(value_.is_streaming, true)) write_key();
    const std::string quoted = JsonValue(added).dump();
    write(Piece::arguments, std::string_view(quoted).substr(skipped, quoted.size() - skipped - (is_whole ? 0 : 1)));
    written_ = end;
  }
}

CallParser::Verdict CallParser::ends_value(size_t at) {
  const CallTag tag = tag_at(at);
  if (tag.kind == Tag::undecided || tag.kind == Tag::end) return Verdict::undecided;
  if (tag.kind == Tag::none) return Verdict::no;
  const bool at_line_start = begins_line(reply_, at);
  if (tag.kind == Tag::function && at_line_start && value_.quoted_calls++ == 0) value_.quote_begin = at;
  const bool opens_next = tag.kind == Tag::parameter && at_line_start && is_next_parameter(tag.name);
  if (!opens_next && !tag.closes()) return Verdict::no;
  if (value_.quoted_calls > 0) {  // the tag is the quoted call's, if the value's own are still to come
    const Verdict is_quoted = has_surplus_closer(value_.quote_begin);
    if (is_quoted == Verdict::undecided) return is_quoted;
    if (is_quoted == Verdict::yes) {
      if (tag.kind == Tag::function_end && at_line_start) --value_.quoted_calls;
      return Verdict::no;
    }
    value_.quoted_calls = 0;
  }
  return opens_next ? Verdict::yes : closers_end_value(tag, at_line_start);
}

// Closing tags end a value if what follows them belongs to the call, or comes after one.
CallParser::Verdict CallParser::closers_end_value(const CallTag& first, bool at_line_start) {
  const bool is_regular = at_line_start && first.kind == Tag::parameter_end;
  bool is_framed = at_line_start || value_.is_inline;
  bool ends_function = false;
  CallTag tag = first;
  for (int count = 0; tag.closes(); ++count) {
    const bool is_all_closed = tag.kind == Tag::call_end && ends_function && first.kind == Tag::parameter_end;
    if (count == max_tags_in_a_row || (is_all_closed && is_framed && tag.end > call_.goes_on_until))
      return Verdict::yes;
    ends_function = ends_function || tag.kind != Tag::parameter_end;
    tag = tag_at(tag.end);
    if (!is_regular && tag.kind == Tag::parameter_end && tag.after_line_break) return Verdict::no;
    is_framed = is_framed || tag.after_line_break;
  }
  if (tag.kind == Tag::undecided) return Verdict::undecided;
  if (tag.kind == Tag::end) return Verdict::yes;
  if (tag.kind == Tag::parameter && !ends_function) {
    return is_framed || is_next_parameter(tag.name) ? Verdict::yes : Verdict::no;
  }
  if (!ends_function && (tag.kind == Tag::none || !is_framed)) return Verdict::no;
  if (!is_framed && tag.kind == Tag::none && first.kind != Tag::parameter_end) return Verdict::no;
  const Verdict goes_on = has_surplus_closer(tag.begin);
  return goes_on == Verdict::undecided ? goes_on : goes_on == Verdict::yes ? Verdict::no : Verdict::yes;
}

CallParser::Verdict CallParser::has_surplus_closer(size_t from) {
  if (from <= call_.goes_on_until) return Verdict::yes;
  size_t& at = call_.searched;
  const bool has_failed = ending_ != ReplyEnd::not_yet && at == std::string::npos;
  if (call_.search_from != from && !has_failed) {
    at = call_.search_from = from;
    call_.search_depth = 0;
  }
  for (; (at = reply_.find('<', at)) != std::string::npos; ++at) {
    const Tag kind = tag_at(at).kind;
    if (kind == Tag::undecided) return Verdict::undecided;
    if ((kind != Tag::function && kind != Tag::function_end) || !begins_line(reply_, at)) continue;
    call_.search_depth += kind == Tag::function ? 1 : -1;
    if (call_.search_depth >= 0) continue;
    call_.goes_on_until = at;
    return Verdict::yes;
  }
  if (ending_ != ReplyEnd::not_yet) return Verdict::no;
  at = reply_.size();
  return Verdict::undecided;
}

// The text stays where it is until the JSON has turned out to be a call.
void CallParser::begin_json(size_t at, std::string_view supplied) {
  write_text(visible_end_);
  call_ = {.json_begin = at, .json_at = at};
  for (const char letter : supplied) call_.json.feed(letter);
  is_tagged_ = is_tagged_ || !supplied.empty();
  state_ = State::json;
}

bool CallParser::read_json() {
  JsonRepairer& json = call_.json;
  const auto write_arguments = [&] {
    if (!call_.has_begun || call_.has_all_arguments) return;
    write(Piece::arguments, std::string_view(json.json()).substr(call_.json_written));
    call_.json_written = json.json().size();
    call_.has_all_arguments = json.depth() < 2;
  };
  while (json.state() == JsonRepairer::State::open) {
    const bool is_at_end = call_.json_at == reply_.size();
    const bool is_at_tag = !is_at_end && reply_[call_.json_at] == '<' && !json.is_in_string();
    const Tag next = is_at_end || is_at_tag ? tag_at(call_.json_at).kind : Tag::none;
    if (next == Tag::undecided) return false;
    if (next == Tag::end && ending_ == ReplyEnd::cut_off) {
      if (call_.has_all_arguments) break;
      return !call_.has_begun && !is_tagged_ && end_json();
    }
    if (next == Tag::none) {
      json.feed(reply_[call_.json_at++]);
    } else {
      json.close();
    }
    if (!call_.is_head_known && follow_json_head() == Verdict::no) break;
    write_arguments();
  }
  return end_json();
}

// Begins the call once its name is known and its arguments open. Says no to what cannot be a call.
CallParser::Verdict CallParser::follow_json_head() {
  const std::string& json = call_.json.json();
  std::string_view rest = json;
  bool may_follow = true;
  if (take_any(rest, {R"({"name": ")", R"({"type": "function", "name": ")"}, may_follow)) {
    const std::string_view name = rest.substr(0, rest.find('"'));
    rest.remove_prefix(name.size());
    const bool is_named = !name.empty() && (is_tagged_ || is_declared(name));
    if (take_any(rest, {R"(", "arguments": {)", R"(", "parameters": {)"}, may_follow) && is_named) {
      call_.is_head_known = true;
      if (!is_tagged_ && format_ != CallFormat::bare_json) return Verdict::undecided;
      begin_call(JsonValue::parse('"' + std::string(name) + '"', "a tool's name").string());
      call_.json_written = json.size() - 1;
      return Verdict::yes;
    }
    may_follow = may_follow && (rest.empty() || is_named);
  }
  if (may_follow && json.size() < longest_json_head) return Verdict::undecided;
  call_.is_head_known = true;
  return is_tagged_ ? Verdict::undecided : Verdict::no;
}

bool CallParser::end_json() {
  if (!call_.has_begun) {
    const bool is_complete = call_.json.state() == JsonRepairer::State::complete;
    const Tag next = is_complete && !is_tagged_ ? tag_at(call_.json_at).kind : Tag::none;
    if (next == Tag::undecided) return false;
    const JsonValue call = JsonValue::try_parse(call_.json.json()).value_or(JsonValue());
    if (call["name"].string().empty() || (!is_tagged_ && next != Tag::call_end)) {
      state_ = State::text;
      refused_json_ = call_.json_begin;
      is_tagged_ = false;
      return true;
    }
    begin_call(call["name"].string());
    write(Piece::arguments,
          arguments_object(call[call.find("parameters") ? "parameters" : "arguments"].dump()).dump(true));
    call_.has_all_arguments = true;
  }
  at_ = call_.json_at;
  if (call_.has_all_arguments) {
    end_call();
  } else {
    written_ = at_;
    state_ = State::broken_json;
  }
  return true;
}

// The rest goes out as it is, so that the client finds the arguments invalid rather than short, and tells the model.
bool CallParser::read_broken_json() {
  for (; (at_ = std::min(reply_.find('<', at_), reply_.size())) < reply_.size(); ++at_) {
    const CallTag tag = tag_at(at_);
    if (tag.kind == Tag::undecided) return false;
    if (tag.closes()) break;
  }
  if (at_ == reply_.size() && ending_ != ReplyEnd::stopped) return false;
  write(Piece::arguments, std::string_view(reply_).substr(written_, at_ - written_));
  end_call();
  return true;
}

// Drops closing tags, however many, and what stands between the calls of a list.
bool CallParser::read_after_call() {
  for (CallTag tag = tag_at(at_);; tag = tag_at(at_)) {
    if (tag.kind == Tag::undecided || tag.kind == Tag::end) return false;
    const bool separates = tag.kind == Tag::none && (is_tagged_ || format_ == CallFormat::bare_json) &&
                           std::string_view(",;]}").find(reply_[tag.begin]) != std::string_view::npos;
    if (!tag.closes() && !separates) break;
    at_ = separates ? tag.begin + 1 : tag.end;
    is_tagged_ = is_tagged_ && tag.kind != Tag::call_end;
  }
  written_ = visible_end_ = at_;
  state_ = State::text;
  return true;
}

void CallParser::begin_call(std::string_view name) {
  write_text(visible_end_);
  const auto tool = std::ranges::find(tools_, name, &Tool::name);
  call_.tool = tool == tools_.end() ? nullptr : &*tool;
  call_.has_begun = true;
  write(Piece::call, name);
}

void CallParser::end_call() {
  pieces_.push_back({Piece::call_end, ""});
  after_call_ = true;
  state_ = State::after_call;
}

void CallParser::write_text(size_t end) {
  if (end <= written_) return;
  write(Piece::answer, std::string_view(reply_).substr(written_, end - written_));
  text_end_ = written_ = end;
}

void CallParser::write(Piece kind, std::string_view text) {
  if (text.empty()) return;
  if (pieces_.empty() || pieces_.back().kind != kind) pieces_.push_back({kind, ""});
  pieces_.back().text += text;
}

bool CallParser::is_declared(std::string_view name) const {
  return std::ranges::find(tools_, name, &Tool::name) != tools_.end();
}

bool CallParser::is_next_parameter(std::string_view name) const {
  return !call_.keys.contains(name) && (!call_.tool || call_.tool->types[name].is_expected());
}

}  // namespace silt
