// The lexer of tool calls: their tags, and the Markdown code in which a tag is only quoted.
#pragma once

#include <cstdint>
#include <string_view>

namespace silt {

struct CallTag {
  enum class Kind : uint8_t {
    none,           // other text
    undecided,      // more text must come first
    end,            // of the reply
    call,           // <tool_call>, or Llama 3's <|python_tag|>
    function,       // <function=NAME>
    parameter,      // <parameter=NAME>
    parameter_end,  // </parameter>
    function_end,   // </function>
    call_end,       // </tool_call>
  };

  Kind kind;
  size_t begin;  // after the white space
  size_t end;
  bool after_line_break;  // in that white space
  std::string_view name;

  bool closes() const { return kind >= Kind::parameter_end; }
};

// How much more of a reply will come.
enum class ReplyEnd : uint8_t {
  not_yet,
  stopped,  // none, as the model chose
  cut_off,  // none, though the model had more to say
};

// What follows the white space at `at`. A tag that was cut off counts as the end.
CallTag read_call_tag(std::string_view reply, size_t at, ReplyEnd ending);

// Whether only indentation comes before `at` in its line.
bool begins_line(std::string_view reply, size_t at);

// Follows fenced code blocks and code spans.
class MarkdownCode {
 public:
  void feed(char letter);

  // Whether a character other than a backtick would be in one if it came next.
  bool is_open() const { return fence_ > 0 || span_after_run() > 0; }

 private:
  int span_after_run() const {
    return mark_ != '`' || run_ == 0 ? span_ : span_ == 0 ? run_ : span_ == run_ ? 0 : span_;
  }
  void end_run();
  void end_line();

  char mark_ = '`';  // of the last run of backticks or tildes
  int run_ = 0;      // its length so far, until it ends
  int span_ = 0;     // backticks that opened the span
  int fence_ = 0;    // marks that opened the block
  char fence_mark_ = '`';
  int opening_ = 0;  // marks in this line that may open a block
  int closing_ = 0;  // marks that the line ends with so far
  bool line_is_blank_ = true;
  bool opening_begins_line_ = false;
};

}  // namespace silt
