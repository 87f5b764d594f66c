// Markdown, as GitHub reads it, through cmark-gfm.
#include <cmark-gfm-extension_api.h>
#include <cmark-gfm.h>

#include <algorithm>
#include <cctype>
#include <utility>

#include "base/error.h"
#include "document/encoding.h"
#include "document/gfm_parser.h"
#include "document/inline_text.h"
#include "document/readers.h"
#include "document/script.h"
#include "text/characters.h"

namespace silt::document {
namespace {

bool is_ascii_alphanumeric(char32_t code) { return code < 0x80 && std::isalnum(static_cast<int>(code)) != 0; }

size_t count_cells(std::string_view row) {
  row = trim(row.substr(std::min(row.find_first_not_of("> \t"), row.size())));
  size_t cells = 0;
  size_t column = 1;
  for (size_t at = row.starts_with('|') ? 1 : 0; at < row.size(); ++at) {
    if (row[at] == '|' && row[at - 1] != '\\') {
      ++column;
    } else if (row[at] != ' ') {
      cells = column;
    }
  }
  return cells;
}

void skip_front_matter(std::vector<Line>& lines, Outline& outline) {
  const auto is_fence = [](const Line& line) { return trim(line.text) == "---"; };
  if (lines.size() < 3 || !is_fence(lines[0]) || lines[1].text.find(':') == std::string::npos) return;
  const auto end = std::find_if(lines.begin() + 1, lines.end(), is_fence);
  if (end == lines.end()) return;
  for (Line& line : std::span(lines.begin(), end + 1)) {
    if (!is_fence(line)) outline.skip(line.number, line.text, "front matter");
    line.text.clear();
  }
}

class MarkdownReader {
 public:
  MarkdownReader(const std::vector<Line>& lines, Outline& outline)
      : lines_(lines), outline_(outline), covered_(lines.size() + 1) {}

  void read(cmark_node* root) {
    read_children(root, -1, 0);
    for (const auto& [line, number] : lines_) {
      if (!covered_[number] && line.find("]:") != line.npos) {
        outline_.skip(number, line, "the definition of a link");
      } else if (!covered_[number] && std::ranges::any_of(to_codes(line), is_letter)) {
        outline_.skip(number, line, "markup");
      }
    }
  }

 private:
  std::string_view source_line(int number) const {
    return number >= 1 && number <= std::ssize(lines_) ? std::string_view(lines_[number - 1].text) : "";
  }

  void cover(int first, int last) {
    for (int line = std::max(first, 1); line <= std::min<int>(last, lines_.size()); ++line) covered_[line] = true;
  }

  void check_nesting(int nesting, int line) const {
    if (nesting > 2 * max_nesting) fail("{}: markup may nest {} deep", outline_.place(line), max_nesting);
  }

  // `depth` is that of the item that the blocks are in, or -1.
  void read_children(cmark_node* parent, int depth, int nesting) {
    check_nesting(nesting, cmark_node_get_start_line(parent));
    for (cmark_node* node = cmark_node_first_child(parent); node; node = cmark_node_next(node)) {
      const std::string_view kind = kind_of(node);
      const int line = cmark_node_get_start_line(node);
      if (kind == "paragraph") {
        add_text(read_paragraph(node), depth, false);
      } else if (kind == "heading") {
        outline_.blocks.emplace_back(
            Heading{{on_one_line(read_paragraph(node)), line}, cmark_node_get_heading_level(node)});
      } else if (kind == "code_block") {
        read_code(node, depth);
      } else if (kind == "html_block") {
        cover(line, line + static_cast<int>(std::ranges::count(literal_of(node), '\n')) - 1);
        read_html_fragment(literal_of(node), line, outline_);
      } else if (kind == "list") {
        read_list(node, depth + 1, nesting);
      } else if (kind == "table") {
        read_table(node);
      } else if (kind == "thematic_break") {
        outline_.blocks.emplace_back(Paragraph{});
      } else {
        read_children(node, depth, nesting + 1);
      }
    }
  }

  void add_text(std::vector<Line> lines, int depth, bool is_code) {
    if (depth >= 0) {
      const int own_depth = marker_.empty() ? depth + 1 : depth;
      outline_.blocks.emplace_back(Item{std::move(lines), std::exchange(marker_, {}), own_depth, is_code});
    } else if (is_code) {
      outline_.blocks.emplace_back(Code{std::move(lines)});
    } else {
      outline_.blocks.emplace_back(Paragraph{std::move(lines)});
    }
  }

  void read_code(cmark_node* node, int depth) {
    int length = 0;
    int offset = 0;
    char fence = 0;
    const int start = cmark_node_get_start_line(node);
    const int first = start + (cmark_node_get_fenced(node, &length, &offset, &fence) ? 1 : 0);
    std::vector<Line> lines = split_lines(literal_of(node), first);
    const bool has_words_after_fence = or_empty(cmark_node_get_fence_info(node)).find(' ') != std::string_view::npos;
    cover(has_words_after_fence ? first : start, first + static_cast<int>(lines.size()) - 1);
    add_text(std::move(lines), depth, true);
  }

  // Numbers are those that were typed, as in a list of years, unless every item has the same.
  void read_list(cmark_node* list, int depth, int nesting) {
    const bool ordered = cmark_node_get_list_type(list) == CMARK_ORDERED_LIST;
    const std::string start = std::to_string(cmark_node_get_list_start(list));
    int number = cmark_node_get_list_start(list);
    for (cmark_node* item = cmark_node_first_child(list); item; item = cmark_node_next(item), ++number) {
      const int line = cmark_node_get_start_line(item);
      std::string_view typed = source_line(line);
      typed.remove_prefix(std::min<size_t>(cmark_node_get_start_column(item) - 1, typed.size()));
      typed = typed.substr(0, typed.find_first_not_of("0123456789"));
      const std::string label = typed.empty() || typed == start ? std::to_string(number) : std::string(typed);
      marker_ = ordered ? label + ". " : "- ";
      if (ordered && !cmark_node_first_child(item)) add_text({{label + ".", line}}, depth - 1, false);
      read_children(item, depth, nesting + 2);
    }
    marker_.clear();
  }

  void read_table(cmark_node* node) {
    Table table;
    for (cmark_node* row = cmark_node_first_child(node); row; row = cmark_node_next(row)) {
      const bool header = row == cmark_node_first_child(node);
      const int line = header ? header_line(node) : cmark_node_get_start_line(row);
      std::vector<std::string> cells;
      for (cmark_node* cell = cmark_node_first_child(row); cell; cell = cmark_node_next(cell)) {
        cells.push_back(on_one_line(read_inlines(cell, line)));
      }
      cover(line, line);
      if (header) {
        table = {std::move(cells), line};
        continue;
      }
      if (const size_t count = count_cells(source_line(line)); count > cells.size()) {
        fail("{}: the row has {} cells but the header has {}; write \\| for a bar inside a cell", outline_.place(line),
             count, cells.size());
      }
      table.rows.push_back({std::move(cells), line});
    }
    outline_.blocks.emplace_back(std::move(table));
  }

  // A table that interrupts a paragraph is given the paragraph's first line, and the paragraph none.
  static int header_line(cmark_node* table) {
    cmark_node* row = cmark_node_next(cmark_node_first_child(table));
    return row ? cmark_node_get_start_line(row) - 2 : cmark_node_get_end_line(table) - 1;
  }

  // The lines of a paragraph include the definitions of links at its start, which leave no node.
  std::vector<Line> read_paragraph(cmark_node* node) {
    int first = cmark_node_get_start_line(node);
    int last = cmark_node_get_end_line(node);
    if (cmark_node* table = cmark_node_next(node); first == 0 && table) {
      first = cmark_node_get_start_line(table);
      last = header_line(table) - 1;
    }
    const bool opens_with_bracket = literal_of(cmark_node_first_child(node)).starts_with('[');
    while (first < last && !opens_with_bracket && trim(source_line(first)).starts_with('[') &&
           source_line(first).find("]:") != std::string_view::npos) {
      ++first;
    }
    std::vector<Line> lines = read_inlines(node, first);
    cover(first, kind_of(node) == "heading" ? lines.back().number : last);
    return lines;
  }

  std::vector<Line> read_inlines(cmark_node* parent, int line) {
    InlineText words(outline_, line);
    append_children(parent, words, 0);
    return words.take();
  }

  void append_children(cmark_node* parent, InlineText& words, int nesting) {
    check_nesting(nesting, words.line());
    for (cmark_node* node = cmark_node_first_child(parent); node; node = cmark_node_next(node)) {
      const std::string_view kind = kind_of(node);
      if (kind == "text") {
        words.append(literal_of(node));
      } else if (kind == "softbreak" || kind == "linebreak") {
        words.break_line(words.line() + 1);
      } else if (kind == "code") {
        words.append_code(literal_of(node));
      } else if (kind == "html_inline") {
        append_tag(literal_of(node), words);
      } else if (kind == "strikethrough" || kind == "image") {
        words.begin_skip(kind == "image" ? "a picture" : "struck out");
        append_children(node, words, nesting + 1);
        if (kind == "image" && !cmark_node_first_child(node)) words.append(or_empty(cmark_node_get_url(node)));
        words.end_skip();
      } else if (kind == "link") {
        const size_t start = words.size();
        append_children(node, words, nesting + 1);
        words.append_address(or_empty(cmark_node_get_url(node)), start);
      } else {
        const std::string_view marks = literal_marks(node, words.line());
        words.append(marks);
        append_children(node, words, nesting + 1);
        words.append(marks);
      }
    }
  }

  // The marks of "2*3*4" and "__init__.py" are emphasis to the parser, and part of the word to the writer.
  std::string_view literal_marks(cmark_node* node, int line) const {
    const std::string_view after = literal_of(cmark_node_next(node));
    const bool in_word = is_ascii_alphanumeric(last_code(literal_of(cmark_node_previous(node)))) ||
                         is_ascii_alphanumeric(first_code(after));
    const bool strong = kind_of(node) == "strong";
    if (in_word) return strong ? "**" : "*";
    const bool file_name = after.size() > 1 && after[0] == '.' && is_ascii_alphanumeric(after[1]);
    return strong && file_name && source_line(line).substr(0, 2'000).find("__.") != std::string_view::npos ? "__" : "";
  }

  // What is no tag of HTML's own stays, as in "ssh <host>" or "List<String>".
  static void append_tag(std::string_view tag, InlineText& words) {
    constexpr std::string_view formatting = " a b i u em strong span font mark small big ins sub img abbr cite q ";
    const bool closes = tag.starts_with("</");
    const size_t start = closes ? 2 : 1;
    const std::string name(tag.substr(start, tag.find_first_of(" \t\n/>", start) - start));
    if (tag.starts_with("<!--")) {
      words.begin_skip("a comment");
      words.append(tag);
      words.end_skip();
    } else if (name == "del" || name == "s" || name == "strike") {
      closes ? words.end_skip() : words.begin_skip("struck out");
    } else if (name == "br") {
      words.break_line(words.line());
    } else if (name == "code" || name == "kbd") {
      words.append("`");
    } else if (name == "sup") {
      closes ? words.end_superscript() : words.begin_superscript();
    } else if (formatting.find(" " + name + " ") == formatting.npos || tag.find("href") != tag.npos) {
      words.append(collapse_spaces(tag));
    }
  }

  const std::vector<Line>& lines_;
  Outline& outline_;
  std::vector<bool> covered_;  // by line number
  std::string marker_;         // of the item whose first block is still to come
};

}  // namespace

void read_markdown(std::string_view content, Outline& outline) {
  outline.check_prose_size(content.size());
  std::vector<Line> lines = split_lines(normalise(content), 1);
  skip_front_matter(lines, outline);
  const MarkdownTree root = parse_gfm(lines, outline, {"table", "strikethrough", "autolink"});
  MarkdownReader(lines, outline).read(root.get());
}

}  // namespace silt::document
