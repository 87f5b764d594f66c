// Plain text. No character is markup, but its layout shows paragraphs, lists and underlined headings.
#include <algorithm>

#include "document/encoding.h"
#include "document/readers.h"
#include "document/script.h"
#include "text/characters.h"

namespace silt::document {
namespace {

bool is_rule(std::string_view line) {
  const std::u32string codes = to_codes(line);
  return codes.size() >= 3 && is_one_of(codes[0], U"-=~*_#─━═") && codes.find_first_not_of(codes[0]) == codes.npos;
}

// A separator between notes is seldom as long as the note above it by chance.
bool underlines(std::string_view rule, std::string_view title) {
  const auto excess = static_cast<ptrdiff_t>(display_width(rule) - display_width(title));
  return is_rule(rule) && std::abs(excess) <= 2 && !is_rule(title) && !ends_with_stop(title);
}

size_t indent_of(std::string_view line) {
  const std::string_view space = line.substr(0, line.find_first_not_of(" \t"));
  return space.size() + 3 * std::ranges::count(space, '\t');
}

class PlainReader {
 public:
  PlainReader(std::vector<Line> lines, Outline& outline) : lines_(std::move(lines)), outline_(outline) {}

  void read() {
    for (; at_ < lines_.size(); ++at_) {
      const Line& line = lines_[at_];
      const std::string_view words = words_at(at_);
      if (words.empty()) {
        open_ = false;
      } else if (is_rule(words)) {
        outline_.skip(line.number, words, "a rule");
        outline_.blocks.emplace_back(Paragraph{});
        open_ = false;
      } else if (!open_ && underlines(words_at(at_ + 1), words)) {
        outline_.blocks.emplace_back(Heading{line, words_at(at_ + 1)[0] == '=' ? 1 : 2});
        outline_.skip(lines_[at_ + 1].number, words_at(at_ + 1), "a rule");
        ++at_;
      } else if (starts_item()) {
        add_item();
      } else {
        add_text();
      }
    }
  }

 private:
  std::string_view words_at(size_t index) const { return index < lines_.size() ? trim(lines_[index].text) : ""; }

  template <class Kind>
  Kind* last() const {
    return outline_.blocks.empty() ? nullptr : std::get_if<Kind>(&outline_.blocks.back());
  }

  // A lone "- 5 degrees" or "3. Mai" is text: a list has a lead-in or a second item.
  bool starts_item() const {
    if (list_marker(words_at(at_)).empty()) return false;
    if (last<Item>()) return true;
    const auto* paragraph = last<Paragraph>();
    if (paragraph && !paragraph->lines.empty() && ends_with_colon(trim(paragraph->lines.back().text))) return true;
    size_t next = at_ + 1;
    while (next < lines_.size() && list_marker(words_at(next)).empty() &&
           (words_at(next).empty() || continues_item(next, indent_of(lines_[at_].text)))) {
      ++next;
    }
    return !list_marker(words_at(next)).empty();
  }

  bool continues_item(size_t index, size_t item_indent) const {
    const std::string_view above = words_at(index - 1);
    constexpr size_t wrapped_width = 40;
    return indent_of(lines_[index].text) > item_indent ||
           (is_lower(first_code(words_at(index))) && !ends_with_stop(above) && display_width(above) >= wrapped_width);
  }

  void add_item() {
    const std::string_view words = words_at(at_);
    const std::string_view marker = list_marker(words);
    const size_t indent = indent_of(lines_[at_].text);
    if (!last<Item>()) indents_.clear();
    while (!indents_.empty() && indents_.back() >= indent) indents_.pop_back();
    const int depth = std::min<int>(indents_.size(), max_nesting);
    indents_.push_back(indent);
    outline_.blocks.emplace_back(
        Item{{{std::string(words.substr(marker.size())), lines_[at_].number}}, std::string(trim(marker)) + " ", depth});
    open_ = true;
  }

  void add_text() {
    if (open_ && last<Item>() && continues_item(at_, indents_.back()))
      return last<Item>()->lines.push_back(lines_[at_]);
    if (!open_ || !last<Paragraph>()) outline_.blocks.emplace_back(Paragraph{});
    last<Paragraph>()->lines.push_back(lines_[at_]);
    open_ = true;
  }

  std::vector<Line> lines_;
  Outline& outline_;
  size_t at_ = 0;
  bool open_ = false;            // whether the last block may take another line
  std::vector<size_t> indents_;  // of the open items
};

}  // namespace

std::string_view list_marker(std::string_view line) {
  if (line.empty()) return {};
  size_t end = std::min(line.find_first_not_of("0123456789"), line.size());
  if (end > 3 || end == line.size()) return {};
  const auto [code, size] = character_at(line, end);
  if (!is_one_of(code, end > 0 ? U".)、）" : U"-*•–◦▪‣●○■・")) return {};
  end += size;
  if (end == line.size()) return {};
  if (is_unspaced(code) && !is_digit(character_at(line, end).code)) return line.substr(0, end);
  return line[end] == ' ' || line[end] == '\t' ? line.substr(0, end + 1) : "";
}

void read_plain_lines(std::vector<Line> lines, Outline& outline) { PlainReader(std::move(lines), outline).read(); }

void read_plain_text(std::string_view content, Outline& outline) {
  outline.check_prose_size(content.size());
  read_plain_lines(split_lines(normalise(content), 1), outline);
}

}  // namespace silt::document
