// PDF. Headings, paragraphs and tables are recovered from where the words stand and how large they are.
#include <algorithm>
#include <cmath>
#include <functional>
#include <map>
#include <ranges>
#include <utility>

#include "base/error.h"
#include "document/encoding.h"
#include "document/inline_text.h"
#include "document/pdf_flow.h"
#include "document/pdf_page.h"
#include "document/pdf_strikes.h"
#include "document/pdf_table.h"
#include "document/poppler.h"
#include "document/readers.h"
#include "document/script.h"
#include "document/unwrap.h"
#include "text/characters.h"

namespace silt::document {
namespace {

constexpr double heading_size = 1.12;  // times that of the body
constexpr double points_per_space = 4;
constexpr size_t max_pdf_pages = 10'000;

struct PageText {
  std::vector<TextBox> boxes;
  std::vector<StruckLine> struck;
};

// What XML can hold, whatever codes the file's fonts give.
std::string valid_text(std::string_view bytes) {
  std::string result;
  for (const char32_t code : to_codes(bytes)) result += to_utf8(code == 0xFFFE || code == 0xFFFF ? 0xFFFD : code);
  return normalise(result);
}

bool is_upright(const TextBox& box) { return box.right - box.left >= box.size || display_width(box.text) < 6; }

// Boxes give right-to-left text in the order in which it is drawn, and vertical text has no rows.
bool runs_left_to_right(const std::vector<PageText>& pages) {
  const auto is_right_to_left = [](char32_t code) {
    return (code >= 0x590 && code < 0x900) || (code >= 0xFB1D && code < 0xFE00) || (code >= 0xFE70 && code < 0xFF00);
  };
  return std::ranges::all_of(pages, [&](const PageText& page) {
    const std::vector<TextBox>& boxes = page.boxes;
    const auto reversed = [&](const TextBox& box) { return std::ranges::any_of(to_codes(box.text), is_right_to_left); };
    return std::ranges::none_of(boxes, reversed) && 2 * std::ranges::count_if(boxes, is_upright) >= std::ssize(boxes);
  });
}

std::vector<std::vector<WordLine>> read_word_boxes(std::string_view markup, const Outline& outline) {
  constexpr std::string_view closer = "</page>";
  std::vector<std::vector<WordLine>> pages;
  size_t size = 0;
  for (size_t start = markup.find("<page "); start != markup.npos; start = markup.find("<page ", start + 1)) {
    const size_t end = markup.find(closer, start);
    if (end == markup.npos) fail("the output of pdftotext for {} is cut off", outline.name());
    const XmlTree tree = parse_xml(valid_text(markup.substr(start, end + closer.size() - start)), outline.name());
    for (const WordLine& line : pages.emplace_back(read_words(root_of(tree)))) {
      outline.check_prose_size(size += join_words(line).text.size());
    }
    if (pages.size() > max_pdf_pages) fail("{} has more than {} pages; split it up", outline.name(), max_pdf_pages);
  }
  return pages;
}

std::vector<PageText> read_pages(const Poppler& poppler, const Outline& outline) {
  std::vector<PageText> pages;
  for (std::vector<WordLine>& lines : read_word_boxes(poppler.word_boxes(), outline)) {
    PageText& page = pages.emplace_back();
    if (lines.empty()) continue;
    const int number = static_cast<int>(pages.size());
    page.struck = mark_struck_letters(lines, read_drawing(poppler.drawing(number), outline.place(number)));
    for (const WordLine& line : lines) page.boxes.push_back(join_words(line));
  }
  return pages;
}

void read_without_layout(std::string_view content, const std::vector<PageText>& pages, Outline& outline) {
  for (int page = 1; !content.empty() && page <= std::ssize(pages); ++page) {
    const std::string_view words = content.substr(0, content.find('\f'));
    content.remove_prefix(std::min(words.size() + 1, content.size()));
    std::string plain;
    for (const char32_t code : to_codes(valid_text(words)))
      plain += code >= 0x202A && code <= 0x202E ? "" : to_utf8(code);
    std::vector<Line> lines = split_lines(plain, page, 0);
    skip_struck_lines(lines, pages[page - 1].struck, outline);
    read_plain_lines(std::move(lines), outline);
  }
}

class PdfReader {
 public:
  PdfReader(std::vector<PageRow> rows, Outline& outline) : rows_(std::move(rows)), outline_(outline) {
    std::map<double, size_t> letters;
    for (const PageRow& row : rows_) letters[std::round(row.first().size)] += row.text().size();
    const auto commonest = std::ranges::max_element(letters, {}, [](const auto& entry) { return entry.second; });
    if (commonest != letters.end()) body_ = commonest->first;
    double largest = 0;  // of the sizes that count as one, since the font that most of a line is in sets its size
    int level = 0;
    for (const auto& [size, count] : std::views::reverse(letters)) {
      if (level == 0 || size < 0.92 * largest) {
        largest = size;
        ++level;
      }
      levels_[size] = level;
    }
  }

  void read() {
    for (size_t at = 0; at < rows_.size();) {
      const std::span<const PageRow> rest = std::span(rows_).subspan(at);
      if (const size_t count = count_table_rows(rest)) {
        end_text();
        outline_.blocks.emplace_back(table_of(rest.first(count)));
        at += count;
      } else if (rest[0].first().size > heading_size * body_ && has_letter_or_digit(rest[0].text())) {
        end_text();
        at += add_heading(rest);
      } else {
        add_text(at++);
      }
    }
    end_text();
  }

 private:
  static bool follows_closely(const PageRow& row, const PageRow& above) {
    const TextBox& box = row.first();
    return row.page == above.page && box.top > above.first().top && box.top - above.first().bottom < 0.3 * box.size;
  }

  size_t add_heading(std::span<const PageRow> rows) {
    const double size = std::round(rows[0].first().size);
    std::string words = rows[0].text();
    size_t count = 1;
    for (; count < rows.size() && std::round(rows[count].first().size) == size; ++count) {
      if (!follows_closely(rows[count], rows[count - 1])) break;
      append_wrapped(words, rows[count].text());
    }
    outline_.blocks.emplace_back(Heading{{words, rows[0].page}, levels_[size]});
    return count;
  }

  // Fonts differ in their height, so a sentence that is still open may bridge a wider gap.
  bool continues_paragraph(const PageRow& row, const PageRow& above) const {
    const bool open = !ends_with_stop(above.text());
    if (row.page != above.page || row.first().top <= above.first().top) return open;
    const double gap = row.first().top - above.first().bottom;
    return row.first().block == above.first().block || follows_closely(row, above) || (open && gap < 0.6 * body_);
  }

  void add_text(size_t at) {
    const PageRow& row = rows_[at];
    if (!lines_.empty() && !continues_paragraph(row, rows_[at - 1])) lines_.push_back({{}, row.page});
    const std::string words = row.text();
    const auto indent = static_cast<size_t>(std::clamp(row.first().left / points_per_space, 0.0, 250.0));
    const std::string_view bullet = has_tick_box(words) ? "- " : "";
    lines_.push_back({std::string(indent, ' ').append(bullet) + with_ascii_tick_box(words), row.page});
  }

  void end_text() { read_plain_lines(std::exchange(lines_, {}), outline_); }

  std::vector<PageRow> rows_;
  Outline& outline_;
  double body_ = 0;               // the commonest size
  std::map<double, int> levels_;  // of headings, by size
  std::vector<Line> lines_;
};

}  // namespace

void read_pdf(std::string_view pdf, Outline& outline) {
  if (pdf.empty()) return;
  outline.unit = "page";
  const Poppler poppler(pdf, outline.name());
  std::vector<PageText> texts = read_pages(poppler, outline);
  if (std::ranges::all_of(texts, [](const PageText& page) { return page.boxes.empty(); })) {
    outline.skipped.push_back({outline.source, 0, {}, "it has only pictures; run text recognition on a scan first"});
    return;
  }
  for (int page = 1; page <= std::ssize(texts); ++page) {
    if (texts[page - 1].boxes.empty()) outline.skip(page, "(a page without text)", "it is blank or a picture");
  }
  if (!runs_left_to_right(texts)) return read_without_layout(poppler.plain_text(), texts, outline);
  std::vector<Page> pages;
  for (auto& [boxes, struck] : texts) {
    const int number = static_cast<int>(pages.size()) + 1;
    for (const StruckLine& line : struck) outline.skip(number, line.struck, "struck out");
    for (const TextBox& box : boxes) {
      if (!is_upright(box)) outline.skip(number, box.text, "it is turned on its side");
    }
    std::erase_if(boxes, std::not_fn(is_upright));
    remove_struck_letters(pages.emplace_back(arrange_in_rows(std::move(boxes), number)));
  }
  remove_running_rows(pages, outline);
  std::vector<PageRow> rows;
  std::vector<Line> notes;
  for (Page& page : pages) {
    take_footnotes(page, notes);
    std::ranges::move(page, std::back_inserter(rows));
  }
  undo_hyphenation(rows);
  PdfReader(std::move(rows), outline).read();
  outline.blocks.emplace_back(Heading{});
  read_plain_lines(std::move(notes), outline);
}

}  // namespace silt::document
