// Gathers the lines of one block from its inline markup, in the same way for Markdown, HTML and docx.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "document/outline.h"

namespace silt::document {

class InlineText {
 public:
  InlineText(Outline& outline, int line) : outline_(outline), lines_{{{}, line}} {}

  int line() const { return lines_.back().number; }
  size_t size() const { return lines_.back().text.size(); }  // of the current line
  bool empty() const { return lines_.size() == 1 && size() == 0; }

  void append(std::string_view words);
  void append_code(std::string_view code);

  // After the text of a link, which began when size() was `start`: "the wiki (https://example.com)".
  void append_address(std::string_view address, size_t start);

  // So that a power or a footnote's mark does not become a digit of the number before it.
  void begin_superscript();

  // A line with no text yet takes the new number instead.
  void break_line(int number);

  // What is appended between these is reported as skipped. They nest.
  void begin_skip(std::string_view reason);
  void end_skip();

  // Leaves it empty.
  std::vector<Line> take();

 private:
  void report_skipped();

  Outline& outline_;
  std::vector<Line> lines_;  // never none
  int skipping_ = 0;
  std::string_view reason_;
  std::string skipped_;
  bool after_gap_ = false;  // whether skipped text came last, whose spaces on both sides become one
};

}  // namespace silt::document
