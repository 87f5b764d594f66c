#include "document/pdf_page.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <set>
#include <utility>

#include "document/inline_text.h"
#include "document/readers.h"
#include "document/script.h"
#include "text/characters.h"

namespace silt::document {
namespace {

constexpr size_t prose_words = 4;       // in a line of a column of running text
constexpr size_t min_column_lines = 4;  // of prose beside prose
constexpr int max_column_splits = 3;

// To a tenth of a point, and whatever the locale.
double coordinate(const xmlNode* node, std::string_view name) {
  const std::string_view digits = attribute(node, name);
  const size_t point = std::min(digits.find('.'), digits.size());
  const double tenths = point + 1 < digits.size() ? (digits[point + 1] - '0') / 10.0 : 0;
  return number_attribute(node, name, 0) + (digits.starts_with('-') ? -tenths : tenths);
}

std::string without_ligatures(std::string_view word) {
  constexpr auto letters = std::to_array<std::string_view>({"ff", "fi", "fl", "ffi", "ffl", "st", "st"});
  std::string result;
  for (const char32_t code : to_codes(word)) {
    result += code >= 0xFB00 && code <= 0xFB06 ? std::string(letters[code - 0xFB00]) : to_utf8(code);
  }
  return result;
}

// "Coffee . . . . . . 3" becomes "Coffee: 3".
std::string without_leaders(std::string_view line) {
  constexpr ptrdiff_t leader_dots = 6;
  std::string result;
  while (!line.empty()) {
    const std::string_view dots = line.substr(0, line.find_first_not_of(". "));
    result += std::ranges::count(dots, '.') >= leader_dots ? ": " : line.substr(0, std::max<size_t>(dots.size(), 1));
    line.remove_prefix(std::max<size_t>(dots.size(), 1));
  }
  return std::string(trim(result));
}

// A bullet from a symbol font has a private code.
bool is_bullet(std::string_view word) {
  const std::u32string codes = to_codes(word.substr(0, 8));
  return codes.size() == 1 && !has_tick_box(word) &&
         (is_one_of(codes[0], U"•◦▪‣●○■∙·") || (codes[0] >= 0xE000 && codes[0] < 0xF900));
}

void append_box(TextBox& line, const TextBox& next) {
  const double gap = next.left - line.right;
  const bool raised = next.size < 0.8 * line.size && next.bottom < line.bottom - 0.2 * line.size;
  const bool touches =
      gap < 0.1 * line.size || (is_unspaced(last_code(line.text)) && is_unspaced(first_code(next.text)));
  if (is_bullet(line.text) || (line.text == "o" && gap > 0.5 * line.size)) {
    line.text = "- " + next.text;
  } else if (raised && touches) {
    line.text += superscript_after(line.text, next.text);
  } else {
    line.text += (touches ? "" : " ") + next.text;
  }
  line.right = std::max(line.right, next.right);
}

WordLine read_line(const xmlNode* node, int block) {
  WordLine words;
  for (const xmlNode* word : Children(node)) {
    TextBox box{without_ligatures(trim(all_text(word))), coordinate(word, "xMin"), coordinate(word, "yMin"),
                coordinate(word, "xMax"), coordinate(word, "yMax")};
    box.size = box.bottom - box.top;
    box.block = block;
    if (!box.text.empty()) words.push_back(std::move(box));
  }
  return words;
}

bool side_by_side(const TextBox& a, const TextBox& b) {
  return std::min(a.bottom, b.bottom) - std::max(a.top, b.top) > 0.5 * std::min(a.size, b.size);
}

// A bullet, a number or a footnote's mark, which poppler may set apart from its text.
bool is_mark_of(const TextBox& mark, const TextBox& words) {
  return is_list_mark(mark.text) && words.left - mark.right < 3 * words.size;
}

// Takes boxes in order from the top.
void append_rows(const std::vector<TextBox>& boxes, int page, std::vector<PageRow>& rows) {
  for (auto start = boxes.begin(); start != boxes.end();) {
    const auto end =
        std::find_if(start + 1, boxes.end(), [&](const TextBox& box) { return !side_by_side(*start, box); });
    std::vector<TextBox> pieces(start, end);
    std::ranges::stable_sort(pieces, {}, &TextBox::left);
    std::vector<TextBox>& row = rows.emplace_back(PageRow{{}, page}).boxes;
    for (TextBox& piece : pieces) {
      const bool marked = row.size() == 1 && is_mark_of(row[0], piece);
      if (!marked && (row.empty() || piece.left - row.back().right > 0.5 * piece.size)) {
        row.push_back(std::move(piece));
        continue;
      }
      const bool longer = piece.text.size() > row.back().text.size();
      append_box(row.back(), piece);
      if (longer)
        row.back() = {row.back().text, row.back().left, piece.top,  row.back().right,
                      piece.bottom,    piece.size,      piece.block};
    }
    start = end;
  }
}

bool is_prose(const TextBox& box) { return count_words(box.text) >= prose_words; }

// The left edge that most lines of prose have which stand to the right of another. 0 if too few have one.
double find_gutter(const std::vector<TextBox>& boxes) {
  constexpr size_t neighbours = 6;
  std::map<double, size_t> edges;
  for (size_t index = 0; index < boxes.size(); ++index) {
    const TextBox& box = boxes[index];
    for (size_t other = index - std::min(index, neighbours); other < std::min(index + neighbours, boxes.size());
         ++other) {
      const TextBox& left = boxes[other];
      if (left.right < box.left && left.top < box.bottom && box.top < left.bottom && is_prose(left) && is_prose(box)) {
        ++edges[std::floor(box.left)];
        break;
      }
    }
  }
  const auto best = std::ranges::max_element(edges, {}, [](const auto& entry) { return entry.second; });
  return best != edges.end() && best->second >= min_column_lines ? best->first - 2 : 0;
}

// The heights at which a line stands further below the one above than most do.
std::set<double> paragraph_starts(const std::vector<TextBox>& boxes) {
  std::vector<double> pitches;
  for (size_t index = 1; index < boxes.size(); ++index) pitches.push_back(boxes[index].top - boxes[index - 1].top);
  std::ranges::sort(pitches);
  std::set<double> starts = {std::round(boxes[0].top)};
  for (size_t index = 1; index < boxes.size(); ++index) {
    if (boxes[index].top - boxes[index - 1].top > 1.1 * pitches[pitches.size() / 3]) {
      starts.insert(std::round(boxes[index].top));
    }
  }
  return starts;
}

// Columns are mostly prose, and unlike the cells of a table their paragraphs seldom start together.
bool are_columns(const std::vector<TextBox>& left, const std::vector<TextBox>& right) {
  const auto is_column = [](const std::vector<TextBox>& boxes) {
    const size_t prose = std::ranges::count_if(boxes, is_prose);
    return prose >= min_column_lines && 3 * prose >= boxes.size();
  };
  if (!is_column(left) || !is_column(right)) return false;
  const std::set<double> left_starts = paragraph_starts(left);
  const std::set<double> right_starts = paragraph_starts(right);
  const size_t together = std::ranges::count_if(left_starts, [&](double top) { return right_starts.contains(top); });
  return together < 3 || 3 * together < 2 * std::max(left_starts.size(), right_starts.size());
}

// XY-cut: lines that cross the gutter divide the page into bands, and a band of columns is read left side first.
void arrange(const std::vector<TextBox>& boxes, int page, int splits, std::vector<PageRow>& rows) {
  const double gutter = splits < max_column_splits ? find_gutter(boxes) : 0;
  if (gutter == 0) return append_rows(boxes, page, rows);
  const auto crosses = [&](const TextBox& box) { return box.left < gutter && box.right > gutter; };
  std::vector<TextBox> whole;
  for (auto start = boxes.begin(); start != boxes.end();) {
    const auto end = crosses(*start) ? start + 1 : std::find_if(start, boxes.end(), crosses);
    std::array<std::vector<TextBox>, 2> sides;
    for (auto box = start; box != end; ++box) sides[box->left < gutter ? 0 : 1].push_back(*box);
    if (are_columns(sides[0], sides[1])) {
      append_rows(std::exchange(whole, {}), page, rows);
      for (const std::vector<TextBox>& side : sides) arrange(side, page, splits + 1, rows);
    } else {
      whole.insert(whole.end(), start, end);
    }
    start = end;
  }
  append_rows(whole, page, rows);
}

}  // namespace

std::string PageRow::text() const {
  std::string joined;
  for (const TextBox& box : boxes) joined += (joined.empty() ? "" : " ") + box.text;
  return joined;
}

std::vector<WordLine> read_words(const xmlNode* page) {
  std::vector<WordLine> lines;
  int number = 0;
  for (const xmlNode* flow : Children(page)) {
    for (const xmlNode* block : Children(flow)) {
      ++number;
      for (const xmlNode* line : Children(block)) {
        if (WordLine words = read_line(line, number); !words.empty()) lines.push_back(std::move(words));
      }
    }
  }
  return lines;
}

TextBox join_words(const WordLine& words) {
  std::map<double, size_t> letters;
  for (const TextBox& word : words) letters[word.size] += word.text.size();
  const double size = std::ranges::max_element(letters, {}, [](const auto& entry) { return entry.second; })->first;
  TextBox line = *std::ranges::find(words, size, &TextBox::size);
  line = {words[0].text, words[0].left, line.top, words[0].right, line.bottom, size, line.block};
  for (size_t index = 1; index < words.size(); ++index) append_box(line, words[index]);
  line.text = without_leaders(line.text);
  return line;
}

bool is_list_mark(const std::string& words) {
  const bool is_marker =
      is_bullet(words) || words == "o" || has_tick_box(words) || list_marker(words + " x").size() == words.size() + 1;
  return is_marker && count_words(words) <= 1;
}

std::vector<PageRow> arrange_in_rows(std::vector<TextBox> boxes, int page) {
  std::ranges::stable_sort(boxes, {}, &TextBox::top);
  std::vector<PageRow> rows;
  arrange(boxes, page, 0, rows);
  return rows;
}

}  // namespace silt::document
