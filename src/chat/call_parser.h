// A streaming parser of tool calls as models really write them. docs/agents.md has its rules.
//
// The XML format has no escapes. A string is sure to be read back as it was written, on lines of its own, if none of
// its lines begins with one of a call's tags (after indentation) and no <parameter= follows a </parameter> in it.
#pragma once

#include <set>

#include "chat/call_tags.h"
#include "chat/json_repair.h"
#include "chat/tool_calls.h"

namespace silt {

struct ReplyPiece {
  enum class Kind : uint8_t {
    reasoning,
    answer,
    call,       // begins one; the text is the tool's name
    arguments,  // more of its JSON
    call_end,   // never comes for a call that was cut off
  };

  Kind kind;
  std::string text;
};

class CallParser {
 public:
  // The tools must outlive it. With none, all is text. Every format is read; `format` says only whether JSON without
  // tags is a call.
  CallParser(std::span<const Tool> tools, CallFormat format) : tools_(tools), format_(format) {}

  // Takes whole UTF-8 characters. What may be markup is held back until it is known.
  std::vector<ReplyPiece> feed(std::string_view text, ReplyEnd ending);

  // All that was fed, and how much of it comes before the end of the last piece of text.
  std::string_view reply() const { return reply_; }
  size_t text_end() const { return text_end_; }

  bool is_in_code() const { return code_.is_open(); }

 private:
  enum class State : uint8_t { text, parameters, value, json, broken_json, after_call };
  enum class Verdict : uint8_t { no, yes, undecided };

  // Each returns whether the state has changed, and otherwise needs more text.
  bool read_text();
  bool read_parameters();
  bool read_value();
  bool read_json();
  bool read_broken_json();
  bool read_after_call();

  Verdict try_call();
  Verdict try_function(const CallTag& function);
  Verdict ends_value(size_t at);
  Verdict closers_end_value(const CallTag& first, bool at_line_start);
  Verdict has_surplus_closer(size_t from);
  Verdict follow_json_head();
  bool end_json();

  void begin_json(size_t at, std::string_view supplied);
  void begin_call(std::string_view name);
  void end_call();
  void begin_value(const CallTag& parameter);
  void write_value(size_t end, bool is_whole);
  void write_text(size_t end);
  void write(ReplyPiece::Kind kind, std::string_view text);

  CallTag tag_at(size_t at) const { return read_call_tag(reply_, at, ending_); }
  bool is_declared(std::string_view name) const;
  bool is_next_parameter(std::string_view name) const;

  std::span<const Tool> tools_;
  CallFormat format_;
  std::string reply_;
  ReplyEnd ending_ = ReplyEnd::not_yet;
  std::vector<ReplyPiece> pieces_;
  State state_ = State::text;
  size_t at_ = 0;       // the next byte to look at
  size_t written_ = 0;  // of the text, or of the value

  MarkdownCode code_;
  size_t text_end_ = 0;
  size_t visible_end_ = 0;  // white space after it is dropped if a call follows
  bool after_call_ = false;
  bool is_tagged_ = false;              // within <tool_call>
  std::optional<size_t> refused_json_;  // where the last object that was no call begins

  struct Call {
    bool has_begun = false;
    const Tool* tool = nullptr;
    std::set<std::string, std::less<>> keys;
    bool has_members = false;

    // A search for a </function> that no <function= accounts for, which shows that the call goes on until there.
    size_t search_from = 0;
    size_t searched = 0;
    int search_depth = 0;
    size_t goes_on_until = 0;

    JsonRepairer json;
    size_t json_begin = 0;  // in the reply, as is the next
    size_t json_at = 0;
    size_t json_written = 0;  // of the repaired text
    bool has_all_arguments = false;
    bool is_head_known = false;
  } call_;

  struct Value {
    std::string key;
    ParameterType type;
    size_t begin = 0;
    bool is_inline = false;  // it begins on the line of its tag
    bool is_repeated = false;
    bool is_streaming = false;
    int quoted_calls = 0;  // that are open within it
    size_t quote_begin = 0;
  } value_;
};

}  // namespace silt
