// Gathers the lines of one block from its inline markup, in the same way for Markdown, HTML and docx.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "document/outline.h"

namespace silt::document {

// A raised number is a power, "10^2", or after punctuation a reference, "[1]". It must not join the digits before it.
std::string superscript_after(std::string_view words, std::string_view raised);

// "[ ] " for ☐ and "[x] " for ☒, as in Markdown. Empty for other characters.
std::string_view tick_box(char32_t code);
bool has_tick_box(std::string_view line);
std::string with_ascii_tick_box(std::string_view line);

class InlineText {
 public:
  InlineText(Outline& outline, int line) : outline_(outline), lines_{{{}, line}} {}

  int line() const { return lines_.back().number; }
  size_t size() const { return lines_.back().text.size(); }  // of the current line

  void append(std::string_view words);
  void append_code(std::string_view code);

  // After the text of a link, which began when size() was `start`: "the wiki (https://example.com)".
  void append_address(std::string_view address, size_t start);

  void begin_superscript() { superscript_ = size(); }
  void end_superscript();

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
  std::vector<Line> lines_;                 // never none
  size_t superscript_ = std::string::npos;  // where the open one starts in the current line
  int skipping_ = 0;
  std::string_view reason_;
  std::string skipped_;
  bool after_gap_ = false;  // whether skipped text came last, whose spaces on both sides become one
};

}  // namespace silt::document
