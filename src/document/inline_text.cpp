#include "document/inline_text.h"

#include <utility>

#include "document/script.h"
#include "text/characters.h"

namespace silt::document {

std::string superscript_after(std::string_view words, std::string_view raised) {
  const char32_t first = first_code(raised);
  const char32_t before = last_code(words);
  if (!is_digit(first) && !is_one_of(first, U"-−+")) return std::string(raised);
  const bool is_power = is_letter(before) || is_digit(before) || before == ')';
  return is_power ? "^" + std::string(raised) : "[" + std::string(raised) + "]";
}

std::string_view tick_box(char32_t code) {
  // The private codes are those of the font Wingdings.
  return is_one_of(code, U"☐□❏❑\uF0A8\uF06F\uF071") ? "[ ] " : is_one_of(code, U"☒☑\uF0FE") ? "[x] " : "";
}

bool has_tick_box(std::string_view line) { return !tick_box(first_code(line)).empty(); }

std::string with_ascii_tick_box(std::string_view line) {
  if (!has_tick_box(line)) return std::string(line);
  return std::string(tick_box(first_code(line))).append(trim(line.substr(character_at(line, 0).size)));
}

void InlineText::append(std::string_view words) {
  if (words.empty()) return;
  std::string& line = skipping_ > 0 ? skipped_ : lines_.back().text;
  if (std::exchange(after_gap_, false) && line.ends_with(' ') && is_one_of(words[0], U" .,;")) line.pop_back();
  line += words;
}

void InlineText::append_code(std::string_view code) {
  if (code.empty()) return;
  const bool has_tick = code.find('`') != code.npos;
  append((has_tick ? "`` " : "`") + std::string(code) + (has_tick ? " ``" : "`"));
}

void InlineText::append_address(std::string_view address, size_t start) {
  if (skipping_ > 0 || address.empty() || address.starts_with('#') || address.starts_with("data:")) return;
  const std::string_view label = std::string_view(lines_.back().text).substr(std::min(start, size()));
  if (label.empty()) return append(address);
  std::string_view bare = address.substr(0, address.size() - (address.ends_with('/') && !label.ends_with('/') ? 1 : 0));
  if (bare.ends_with(label)) {
    bare.remove_suffix(label.size());
    if (bare.empty() || bare.ends_with(':') || bare.ends_with("://")) return;
  }
  append((label.ends_with(' ') ? "(" : " (") + std::string(address) + ")");
}

void InlineText::end_superscript() {
  const size_t start = std::exchange(superscript_, std::string::npos);
  if (start >= size()) return;
  const std::string_view line = lines_.back().text;
  lines_.back().text.replace(start, line.npos, superscript_after(line.substr(0, start), line.substr(start)));
}

void InlineText::break_line(int number) {
  report_skipped();
  end_superscript();
  if (size() > 0) lines_.emplace_back();
  lines_.back().number = number;
}

void InlineText::begin_skip(std::string_view reason) {
  if (skipping_++ == 0) reason_ = reason;
}

void InlineText::end_skip() {
  if (skipping_ == 0) return;
  if (--skipping_ > 0) return;
  report_skipped();
  after_gap_ = true;
}

std::vector<Line> InlineText::take() {
  end_superscript();
  report_skipped();
  return std::exchange(lines_, {{{}, line()}});
}

void InlineText::report_skipped() { outline_.skip(line(), std::exchange(skipped_, {}), reason_); }

}  // namespace silt::document
