// HTML, through libxml2: the text that a browser would show, without scripts or style sheets being run.
#include <algorithm>
#include <map>
#include <utility>

#include "base/error.h"
#include "document/encoding.h"
#include "document/grid.h"
#include "document/inline_text.h"
#include "document/readers.h"
#include "document/script.h"
#include "document/xml.h"
#include "text/characters.h"

namespace silt::document {
namespace {

constexpr size_t max_html_columns = 1'000;
constexpr size_t empty_cell_bytes = 32;  // of memory, counted against the limit so that spans cannot multiply it

// Each name has a space on both sides.
constexpr std::string_view programs = " script style template meta link base ";
constexpr std::string_view controls = " nav button select svg iframe noscript rt rp ";
constexpr std::string_view block_elements =
    " p div section article header footer main aside blockquote figure figcaption address details summary form "
    "fieldset legend center dl dt dd caption body html tr td th hr ";
constexpr std::string_view inline_elements =
    " span b i u em strong font mark small big sub abbr cite q time label ins var dfn bdi bdo wbr ruby head picture "
    "source thead tbody tfoot col colgroup ";

bool is_among(std::string_view name, std::string_view names) {
  return !name.empty() && names.find(" " + std::string(name) + " ") != names.npos;
}

bool has_style(const xmlNode* node, std::string_view setting) {
  std::string style = ascii_lower(attribute(node, "style"));
  std::erase(style, ' ');
  return style.find(setting) != style.npos;
}

// Empty if it is taught.
std::string_view reason_to_skip(const xmlNode* node) {
  const std::string_view name = name_of(node);
  if (is_among(name, " del s strike ") || has_style(node, "line-through")) return "struck out";
  if (has_attribute(node, "hidden") || has_style(node, "display:none")) return "hidden";
  if (name == "div" && is_among(attribute(node, "title"), " header footer ")) return "the header or footer of a page";
  return is_among(name, controls) || attribute(node, "role") == "navigation" ? "navigation or a control" : "";
}

void collect_rows(const xmlNode* parent, std::vector<const xmlNode*>& rows, std::vector<const xmlNode*>& others) {
  for (const xmlNode* node : Children(parent)) {
    const bool group = is_among(name_of(node), " thead tbody tfoot ") && reason_to_skip(node).empty();
    if (group) collect_rows(node, rows, others);
    if (!group) (name_of(node) == "tr" && reason_to_skip(node).empty() ? rows : others).push_back(node);
  }
}

bool holds_page_layout(const xmlNode* parent) {
  for (const xmlNode* node : Children(parent)) {
    if (is_among(name_of(node), " table h1 h2 h3 ") || (!name_of(node).empty() && holds_page_layout(node))) return true;
  }
  return false;
}

class HtmlReader {
 public:
  HtmlReader(Outline& outline, int first_line, bool in_markdown)
      : outline_(outline), offset_(first_line - 1), in_markdown_(in_markdown), words_(outline, first_line) {}

  void read(const xmlDoc* tree) {
    for (const xmlNode* node = tree ? tree->children : nullptr; node; node = node->next) read_node(node);
    end_block();
  }

 private:
  // An element knows its line up to 65,535. A text's is where it ends, so it is counted from the element before it.
  void note_line(const xmlNode* node) { line_ = std::max(line_, offset_ + static_cast<int>(node->line)); }

  void append_text(std::string_view content) {
    count_text(content.size());
    while (!content.empty()) {
      const size_t blank = std::min(content.find_first_not_of(" \t\n"), content.size());
      line_ += static_cast<int>(std::ranges::count(content.substr(0, blank), '\n'));
      spaced_ = spaced_ || blank > 0;
      const std::string_view word = content.substr(blank, content.find_first_of(" \t\n", blank) - blank);
      if (!word.empty()) {
        start_word();
        words_.append(word);
      }
      content.remove_prefix(blank + word.size());
    }
  }

  void start_word() {
    if (words_.size() == 0 && skipping_ == 0) words_.break_line(line_);
    if (std::exchange(spaced_, false) && (words_.size() > 0 || skipping_ > 0)) words_.append(" ");
  }

  void count_text(size_t bytes) {
    size_ += bytes;
    if (size_ > max_text_file_bytes) outline_.check_prose_size(size_);
  }

  // Within a cell, a heading or skipped text, blocks only part words.
  void end_block(bool is_code = false) {
    spaced_ = true;
    if (flattening_ > 0 || skipping_ > 0) return;
    std::vector<Line> lines = words_.take();
    if (on_one_line(lines).empty()) return;
    add_block(std::move(lines), is_code);
  }

  void add_block(std::vector<Line> lines, bool is_code) {
    for (const Line& line : lines) outline_.check_prose_size(prose_size_ += line.text.size());
    if (depth_ >= 0) {
      const int depth = marker_.empty() ? depth_ + 1 : depth_;
      outline_.blocks.emplace_back(Item{std::move(lines), std::exchange(marker_, {}), depth, is_code});
    } else if (is_code) {
      outline_.blocks.emplace_back(Code{std::move(lines)});
    } else {
      outline_.blocks.emplace_back(Paragraph{std::move(lines)});
    }
  }

  void read_children(const xmlNode* parent) {
    for (const xmlNode* node : Children(parent)) read_node(node);
  }

  std::string read_flat(const xmlNode* node) {
    ++flattening_;
    read_node(node);
    --flattening_;
    std::string words = on_one_line(words_.take());
    outline_.check_prose_size(prose_size_ += words.size());
    return words;
  }

  void read_node(const xmlNode* node) {
    if (node->type == XML_TEXT_NODE || node->type == XML_CDATA_SECTION_NODE) return append_text(content_of(node));
    if (node->type == XML_COMMENT_NODE) {
      if (in_markdown_) outline_.skip(line_, content_of(node), "a comment");
      line_ += static_cast<int>(std::ranges::count(content_of(node), '\n'));
    }
    if (node->type != XML_ELEMENT_NODE) return;
    note_line(node);
    if (is_among(name_of(node), programs)) {
      if (in_markdown_) outline_.skip(line_, all_text(node), "a script or a style");
      return;
    }
    if (attribute(node, "role") == "doc-backlink") return;
    if (attribute(node, "role") == "doc-endnotes" && flattening_ + skipping_ == 0) {
      end_block();
      outline_.blocks.emplace_back(Heading{});
    }
    const std::string_view reason = reason_to_skip(node);
    if (reason.empty()) return read_element(node);
    start_word();
    words_.begin_skip(reason);
    ++skipping_;
    read_children(node);
    --skipping_;
    words_.end_skip();
  }

  void read_element(const xmlNode* node) {
    const std::string_view name = name_of(node);
    const bool structured = flattening_ == 0 && skipping_ == 0;
    const bool heading = name.size() == 2 && name[0] == 'h' && name[1] >= '1' && name[1] <= '6';
    if (structured && (heading || name == "title")) {
      end_block();
      const int line = line_;
      const std::string words = read_flat(node);
      if (heading) outline_.blocks.emplace_back(Heading{{words, line}, name[1] - '0'});
      if (!heading) outline_.skip(line, words, "the title of the page");
    } else if (structured && (name == "ul" || name == "ol")) {
      read_list(node);
    } else if (structured && name == "table" && !holds_page_layout(node)) {
      read_table(node);
    } else if (structured && name == "pre") {
      end_block();
      const std::string code = all_text(node);
      outline_.check_prose_size(code.size());
      add_block(split_lines(code, line_), true);
    } else if (heading || is_among(name, block_elements) || is_among(name, " ul ol li table pre ")) {
      read_block(node);
    } else {
      read_inline(node);
    }
  }

  void read_block(const xmlNode* node) {
    const std::string_view name = name_of(node);
    if (name == "li" && flattening_ > 0 && after_item_ && words_.size() > 0) words_.append(";");
    end_block();
    read_children(node);
    if ((name == "dt" || name == "caption") && words_.size() > 0 && !ends_with_colon(trim(all_text(node)))) {
      words_.append(":");
    }
    after_item_ = name == "li";
    end_block();
  }

  void read_inline(const xmlNode* node) {
    const std::string_view name = name_of(node);
    if (name == "br") return words_.break_line(line_);
    if (name == "img") return outline_.skip(line_, collapse_spaces(attribute(node, "alt")), "a picture");
    if (name == "sup") {
      start_word();
      words_.begin_superscript();
      read_children(node);
      words_.end_superscript();
    } else if (name == "input" && ascii_lower(attribute(node, "type")) == "checkbox") {
      append_text(has_attribute(node, "checked") ? "[x] " : "[ ] ");
    } else if (name == "input") {
      outline_.skip(line_, collapse_spaces(attribute(node, "value")), "navigation or a control");
    } else if (is_among(name, " code kbd tt samp ") && !in_code_ && !trim(all_text(node)).empty()) {
      start_word();
      words_.append("`");
      in_code_ = true;
      read_children(node);
      in_code_ = false;
      words_.append("`");
    } else if (name == "a") {
      if (!trim(all_text(node)).empty()) start_word();
      const size_t start = words_.size();
      read_children(node);
      const std::string_view address = trim(attribute(node, "href"));
      if (words_.size() > start && !address.starts_with("javascript:")) words_.append_address(address, start);
    } else {
      const bool placeholder = in_markdown_ && !is_among(name, inline_elements);
      if (placeholder) append_text("<" + std::string(name) + ">");
      read_children(node);
    }
  }

  void read_list(const xmlNode* list) {
    end_block();
    ++depth_;
    int number = number_attribute(list, "start", 1);
    for (const xmlNode* node : Children(list)) {
      if (name_of(node) == "li") {
        number = number_attribute(node, "value", number);
        marker_ = name_of(list) == "ol" ? text("{}. ", number++) : "- ";
      }
      read_node(node);
    }
    end_block();
    marker_.clear();
    --depth_;
  }

  // A cell that spans rows or columns is repeated in each.
  struct Spanning {
    std::string words;
    int rows = 0;
  };

  std::vector<std::string> read_row(const xmlNode* row, std::map<size_t, Spanning>& above, bool header) {
    std::vector<std::string> cells;
    const auto fill = [&] {
      for (auto span = above.find(cells.size()); span != above.end(); span = above.find(cells.size())) {
        count_text(span->second.words.size() + 1);
        cells.push_back(span->second.words);
        if (--span->second.rows == 0) above.erase(span);
      }
    };
    for (const xmlNode* cell : Children(row)) {
      const bool is_cell = is_among(name_of(cell), " td th ");
      const std::string words = read_flat(cell);
      if (!is_cell && words.empty()) continue;
      fill();
      const int rows = number_attribute(cell, "rowspan", 1);
      const int columns = std::max(number_attribute(cell, "colspan", 1), 1);
      for (int column = 0; column < columns && (column == 0 || cells.size() < max_html_columns); ++column) {
        count_text(words.size() + empty_cell_bytes);
        cells.push_back(column == 0 || header ? words : "");
        if (rows > 1) above[cells.size() - 1] = {cells.back(), rows - 1};
      }
    }
    fill();
    return cells;
  }

  void read_table(const xmlNode* node) {
    std::vector<const xmlNode*> rows;
    std::vector<const xmlNode*> others;
    collect_rows(node, rows, others);
    end_block();
    const int line = line_;
    for (const xmlNode* other : others) read_node(other);
    end_block();
    line_ = line;
    std::vector<GridRow> grid;
    std::map<size_t, Spanning> above;
    for (const xmlNode* row : rows) {
      note_line(row);
      const int start = line_;
      const bool header = name_of(row->parent) == "thead" || !child(row, "td");
      grid.push_back({{read_row(row, above, header), start}, header, !header && child(row, "th")});
    }
    outline_.blocks.emplace_back(to_table(std::move(grid)));
  }

  Outline& outline_;
  int offset_;
  bool in_markdown_;
  InlineText words_;
  int line_ = offset_ + 1;
  bool spaced_ = false;  // whether white space came last
  bool in_code_ = false;
  int flattening_ = 0;
  int skipping_ = 0;
  int depth_ = -1;      // of the open list
  std::string marker_;  // of the item whose first block is still to come
  bool after_item_ = false;
  size_t size_ = 0;
  size_t prose_size_ = 0;
};

}  // namespace

void read_html(std::string_view content, Outline& outline) {
  if (!trim(content).empty()) HtmlReader(outline, 1, false).read(parse_html(content, outline.name()).get());
}

void read_html_fragment(std::string_view content, int first_line, Outline& outline) {
  HtmlReader(outline, first_line, true).read(parse_html(content, outline.place(first_line)).get());
}

}  // namespace silt::document
