// Word documents (ECMA-376, WordprocessingML). Paragraphs are numbered from 1, those in tables too.
#include <algorithm>
#include <set>
#include <utility>

#include "base/error.h"
#include "document/docx_text.h"
#include "document/grid.h"
#include "document/inline_text.h"
#include "document/readers.h"
#include "document/script.h"
#include "text/characters.h"

namespace silt::document {
namespace {

constexpr int body_level = 9;  // the outline level of text that is no heading
constexpr int max_docx_columns = 63;

// Through content controls and other wrappers.
void collect(const xmlNode* parent, std::string_view name, std::vector<const xmlNode*>& found) {
  for (const xmlNode* node : Children(parent)) {
    if (name_of(node) == name) {
      found.push_back(node);
    } else if (!name_of(node).empty()) {
      collect(node, name, found);
    }
  }
}

std::vector<const xmlNode*> descendants(const xmlNode* parent, std::string_view name) {
  std::vector<const xmlNode*> found;
  collect(parent, name, found);
  return found;
}

// Many people make a heading by setting a few words in bold.
bool is_bold_heading(const DocxText& paragraph) {
  const std::string words = on_one_line(paragraph.lines);
  return paragraph.is_bold && count_words(words) <= 4 && !ends_with_stop(words) && !ends_with_colon(words) &&
         !is_labelled(words) && std::ranges::none_of(to_codes(words), is_digit);
}

class DocxReader {
 public:
  DocxReader(Package& package, const std::string& part, Outline& outline)
      : package_(package),
        outline_(outline),
        links_(package.relationships_of(part)),
        style_tree_(package.read(target_of_kind(links_, "styles"))),
        numbering_tree_(package.read(target_of_kind(links_, "numbering"))),
        styles_(root_of(style_tree_)),
        numbering_(root_of(numbering_tree_)) {
    for (const std::string kind : {"footnote", "endnote"}) {
      Notes& notes = notes_[kind + "Reference"];
      const std::string notes_part = target_of_kind(links_, kind + "s");
      notes.tree = package.read(notes_part);
      if (notes.tree) notes.links = package.relationships_of(notes_part);
      for (const xmlNode* note : Children(root_of(notes.tree))) notes.unread[attribute(note, "id")] = note;
    }
  }

  void read(const xmlNode* body) {
    read_blocks(body);
    read_asides();
    report_margins();
  }

 private:
  struct Notes {
    XmlTree tree;
    Relationships links;
    std::map<std::string_view, const xmlNode*> unread;  // by id
  };

  struct Aside {
    const xmlNode* node;
    int number;
  };

  void read_blocks(const xmlNode* parent) {
    for (const xmlNode* node : Children(parent)) {
      const std::string_view name = name_of(node);
      if (name == "p") {
        read_paragraph(node);
      } else if (name == "tbl") {
        read_table(node);
      } else if (name == "altChunk") {
        outline_.skip(number_ + 1, "(an embedded document)", "it is in another format");
      } else if (!name.empty() && name != "Fallback") {
        read_blocks(node);
      }
    }
  }

  DocxText read_text(const xmlNode* paragraph, bool is_code) {
    const int number = aside_number_ > 0 ? aside_number_ : ++number_;
    DocxText result = read_docx_text(paragraph, number, is_code, styles_, *current_links_, outline_);
    for (const xmlNode* aside : result.asides) asides_.push_back({aside, number});
    for (const Line& line : result.lines) outline_.check_prose_size(size_ += line.text.size());
    return result;
  }

  void read_paragraph(const xmlNode* node) {
    const std::string style = styles_.name_of_style(node);
    const bool is_code = style == "source code" || style == "code" || style.find("preformatted") != style.npos;
    const int level =
        style == "title" ? -1 : number_attribute(styles_.of_paragraph(node, "outlineLvl"), "val", body_level);
    if (level < body_level && aside_number_ == 0) read_asides();
    DocxText paragraph = read_text(node, is_code);
    const Line whole = {on_one_line(paragraph.lines), paragraph.lines[0].number};
    if (is_code) return add_code(std::move(paragraph.lines));
    if (whole.text.empty()) return;
    if (style.starts_with("toc ")) return outline_.skip(whole.number, whole.text, "the table of contents");
    const xmlNode* list = styles_.of_paragraph(node, "numPr");
    if (level < body_level) {
      outline_.blocks.emplace_back(Heading{whole, std::max(level, -1) + 2});
    } else if (const std::string_view id = value_of(list, "numId"); !id.empty() && id != "0") {
      const int depth = std::clamp(number_attribute(child(list, "ilvl"), "val", 0), 0, DocxNumbering::levels - 1);
      add_item(std::move(paragraph.lines), numbering_.next_marker(id, depth), depth);
    } else if (const std::string_view marker = list_marker(whole.text); !marker.empty() || has_tick_box(whole.text)) {
      const bool is_number = is_digit(first_code(marker)) || is_digit(first_code(whole.text.substr(marker.size())));
      if (is_number) return read_plain_lines(std::move(paragraph.lines), outline_);
      add_item({{whole.text.substr(marker.size()), whole.number}}, "- ", 0);
    } else if (is_bold_heading(paragraph) && aside_number_ == 0) {
      read_asides();
      outline_.blocks.emplace_back(Heading{whole, body_level + 2});
    } else {
      outline_.blocks.emplace_back(Paragraph{std::move(paragraph.lines)});
    }
  }

  void add_item(std::vector<Line> lines, std::string marker, int depth) {
    lines[0].text = with_ascii_tick_box(lines[0].text);
    if (marker.starts_with("- [")) {
      lines[0].text.insert(0, marker, 2);
      marker.resize(2);
    }
    outline_.blocks.emplace_back(Item{std::move(lines), marker, depth + (marker.empty() ? 1 : 0)});
  }

  // Each line of code may be a paragraph.
  void add_code(std::vector<Line> lines) {
    if (outline_.blocks.empty() || !std::holds_alternative<Code>(outline_.blocks.back())) {
      outline_.blocks.emplace_back(Code{});
    }
    std::ranges::move(lines, std::back_inserter(std::get<Code>(outline_.blocks.back()).lines));
  }

  GridRow read_row(const xmlNode* row, const std::vector<std::string>& above) {
    const xmlNode* settings = child(row, "trPr");
    const auto columns_of = [](const xmlNode* count, int least) {
      return std::clamp(number_attribute(count, "val", least), least, max_docx_columns);
    };
    GridRow result{{{}, aside_number_ > 0 ? aside_number_ : number_ + 1}, is_on(child(settings, "tblHeader"))};
    std::vector<std::string>& cells = result.row.cells;
    cells.resize(columns_of(child(settings, "gridBefore"), 0));
    std::vector<bool> bold;
    for (const xmlNode* cell : descendants(row, "tc")) {
      std::string words;
      bool is_bold = true;
      for (const xmlNode* node : descendants(cell, "p")) {
        const DocxText paragraph = read_text(node, false);
        const std::string line = on_one_line(paragraph.lines);
        if (line.empty()) continue;
        words += (words.empty() ? "" : ends_with_stop(words) || ends_with_colon(words) ? " " : "; ") + line;
        is_bold = is_bold && paragraph.is_bold;
      }
      if (!words.empty()) bold.push_back(is_bold);
      const xmlNode* merge = child(child(cell, "tcPr"), "vMerge");
      if (merge && attribute(merge, "val") != "restart" && words.empty() && cells.size() < above.size()) {
        words = above[cells.size()];
        outline_.check_prose_size(size_ += words.size());
      }
      cells.push_back(words);
      const int span = columns_of(child(child(cell, "tcPr"), "gridSpan"), 1);
      for (int column = 1; column < span && cells.size() < max_docx_columns; ++column) {
        cells.push_back(result.is_header ? words.substr(0, words.size() > max_passage_bytes ? 0 : words.npos) : "");
      }
    }
    result.is_header = result.is_header || (!bold.empty() && std::ranges::count(bold, false) == 0);
    result.has_label = !result.is_header && !bold.empty() && bold[0];
    return result;
  }

  // A table of one column is a frame around paragraphs.
  void read_table(const xmlNode* node) {
    const std::vector<const xmlNode*> rows = descendants(node, "tr");
    if (std::ranges::all_of(rows, [](const xmlNode* row) { return descendants(row, "tc").size() <= 1; })) {
      return read_blocks(node);
    }
    std::vector<GridRow> grid;
    grid.reserve(rows.size());
    const std::vector<std::string> none;
    for (const xmlNode* row : rows) grid.push_back(read_row(row, grid.empty() ? none : grid.back().row.cells));
    outline_.blocks.emplace_back(to_table(std::move(grid)));
  }

  // Notes and text boxes come at the end of their section, so that they split no list and keep their heading.
  void read_asides() {
    for (size_t index = 0; index < asides_.size(); ++index) {  // NOLINT(modernize-loop-convert): it may grow
      auto [node, number] = asides_[index];
      aside_number_ = number;
      if (const auto notes = notes_.find(name_of(node)); notes != notes_.end()) {
        current_links_ = &notes->second.links;
        node = std::exchange(notes->second.unread[attribute(node, "id")], nullptr);
      }
      outline_.blocks.emplace_back(Paragraph{});
      read_blocks(node);
      current_links_ = &links_;
    }
    asides_.clear();
    aside_number_ = 0;
  }

  void report_margins() {
    std::set<std::string> seen;
    for (const auto& [id, part] : links_) {
      if (part.kind != "header" && part.kind != "footer" && part.kind != "comments") continue;
      if (!seen.insert(part.target).second) continue;
      const XmlTree tree = package_.read(part.target);
      for (const xmlNode* paragraph : descendants(root_of(tree), "p")) {
        std::string words;
        for (const xmlNode* piece : descendants(paragraph, "t")) words += all_text(piece);
        if (std::ranges::none_of(to_codes(words), is_letter)) continue;
        outline_.skip(1, words, part.kind == "comments" ? "a comment" : "the header or footer of a page");
      }
    }
  }

  Package& package_;
  Outline& outline_;
  Relationships links_;
  XmlTree style_tree_, numbering_tree_;
  DocxStyles styles_;
  DocxNumbering numbering_;
  std::map<std::string, Notes, std::less<>> notes_;  // by the name of the element that refers to one
  const Relationships* current_links_ = &links_;
  std::vector<Aside> asides_;
  int number_ = 0;
  int aside_number_ = 0;  // of the paragraph whose aside is being read
  size_t size_ = 0;
};

}  // namespace

void read_docx(std::string_view bytes, Outline& outline) {
  if (bytes.empty()) return;
  outline.unit = "paragraph";
  Package package(bytes, outline.name());
  const std::string part = target_of_kind(package.relationships_of(""), "officeDocument");
  const XmlTree tree = package.read(part);
  const xmlNode* body = child(root_of(tree), "body");
  if (!body) fail("{} holds no Word document; save it as .docx again", outline.name());
  DocxReader(package, part, outline).read(body);
}

}  // namespace silt::document
