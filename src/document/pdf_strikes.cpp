#include "document/pdf_strikes.h"

#include <algorithm>
#include <array>
#include <climits>
#include <cmath>
#include <map>
#include <ranges>
#include <set>
#include <span>
#include <tuple>
#include <utility>

#include "document/encoding.h"
#include "document/script.h"
#include "text/characters.h"

namespace silt::document {
namespace {

using Glyph = Drawing::Glyph;
using Shape = Drawing::Shape;

constexpr char placeholder = '\x01';   // which normalise() has removed from the text
constexpr size_t max_crossings = 200;  // that are tried for a word; more are the hatching of a picture

// In heights of the letters.
constexpr double max_thickness = 0.25;  // a highlight is thicker
constexpr double min_rise = 0.1;        // over the baseline; an underline is lower
constexpr double max_rise = 0.5;
constexpr double max_overhang = 1;

double middle_of(const Shape& shape) { return (shape.top + shape.bottom) / 2; }
double center_of(const Shape& shape) { return (shape.left + shape.right) / 2; }

// A page's drawing, sorted for searching.
class PageInk {
 public:
  explicit PageInk(const Drawing& drawing) : glyphs_(drawing.glyphs) {
    for (const Shape& shape : drawing.shapes) {
      (shape.right - shape.left > shape.bottom - shape.top ? level_ : upright_).push_back(shape);
    }
    std::ranges::sort(glyphs_, {}, row_and_x);
    std::ranges::sort(level_, {}, middle_of);
    std::ranges::sort(upright_, {}, center_of);
  }

  std::span<const Shape> level_between(double top, double bottom) const {
    return between(level_, top, bottom, middle_of);
  }
  std::span<const Shape> upright_between(double left, double right) const {
    return between(upright_, left, right, center_of);
  }

  // From left to right.
  std::vector<Glyph> glyphs_of(const TextBox& word) const {
    const double slack = std::min(0.05 * word.size, 0.5);
    const auto first_from = [&](double row, double x) {
      return std::ranges::lower_bound(glyphs_, std::pair(row, x), {}, row_and_x);
    };
    std::vector<Glyph> found;
    auto next = first_from(std::floor(word.top + 0.4 * word.size), -HUGE_VAL);
    while (next != glyphs_.end() && std::floor(next->y) <= word.bottom + slack) {
      const double row = std::floor(next->y);
      const auto first = first_from(row, word.left - slack);
      found.insert(found.end(), first, std::max(first, first_from(row, word.right - slack)));
      next = first_from(row, HUGE_VAL);
    }
    std::ranges::sort(found, {}, &Glyph::x);
    return found;
  }

 private:
  static std::pair<double, double> row_and_x(const Glyph& glyph) { return {std::floor(glyph.y), glyph.x}; }

  static std::span<const Shape> between(std::span<const Shape> shapes, double low, double high,
                                        double (*key)(const Shape&)) {
    const auto first = std::ranges::lower_bound(shapes, low, {}, key);
    const std::span<const Shape> all(first, std::max(first, std::ranges::upper_bound(shapes, high, {}, key)));
    return all.first(std::min(all.size(), max_crossings));
  }

  std::vector<Glyph> glyphs_;
  std::vector<Shape> level_;
  std::vector<Shape> upright_;
};

// A word's glyphs, and which of them are struck out.
struct InkedWord {
  InkedWord(TextBox& word, const PageInk& ink) : box(&word), baseline(word.bottom - 0.2 * word.size) {
    const std::vector<Glyph> glyphs = ink.glyphs_of(word);
    for (const Glyph& glyph : glyphs) edges.push_back(glyph.x);
    if (glyphs.empty()) edges.push_back(word.left);  // it is invisible, or drawn as shapes
    if (!glyphs.empty()) std::tie(baseline, order) = std::tie(glyphs.front().y, glyphs.front().order);
    edges.push_back(word.right);
    struck.resize(edges.size() - 1);
    double widest = 0;
    for (size_t at = 0; at < struck.size(); ++at) widest = std::max(widest, edges[at + 1] - edges[at]);
    height = std::min(word.size, 3 * widest);  // some fonts claim several times their height
  }

  bool spans(const Shape& rule, size_t glyph) const {
    const double center = (edges[glyph] + edges[glyph + 1]) / 2;
    return rule.left < center && center < rule.right;
  }

  bool is_crossed_by(const Shape& rule) const {
    const double rise = baseline - middle_of(rule);
    const bool is_own_outline = order == INT_MAX && !has_letter_or_digit(box->text);  // as a dash's is
    return rise > min_rise * height && rise < max_rise * height && rule.bottom - rule.top < max_thickness * box->size &&
           !is_own_outline;
  }

  TextBox* box;
  double baseline;
  double height = 0;
  int order = INT_MAX;
  std::vector<double> edges;
  std::vector<bool> struck;
};

// The largest words decide, since an underline passes through a subscript. A line that lies below the text and reaches
// past it is a background, as on ruled paper.
void apply_level_rule(const Shape& rule, const std::vector<InkedWord*>& reached) {
  double height = 0;
  double left = HUGE_VAL;
  double right = -HUGE_VAL;
  for (const InkedWord* word : reached) {
    height = std::max(height, word->height);
    left = std::min(left, word->box->left);
    right = std::max(right, word->box->right);
  }
  const bool fits = rule.left > left - max_overhang * height && rule.right < right + max_overhang * height;
  const auto is_struck = [&](const InkedWord* word) {
    return word->height > 0.85 * height && word->is_crossed_by(rule) && (fits || rule.order > word->order);
  };
  if (std::ranges::none_of(reached, is_struck)) return;
  for (InkedWord* word : reached) {
    for (size_t at = 0; at < word->struck.size(); ++at) word->struck[at] = word->struck[at] || word->spans(rule, at);
  }
}

// Whether a word that is written downwards has a line along its middle.
bool is_struck_downwards(const TextBox& word, const PageInk& ink) {
  const double width = word.right - word.left;
  if (word.size < 1.5 * width || display_width(word.text) < 4) return false;
  return std::ranges::any_of(ink.upright_between(word.left + 0.3 * width, word.right - 0.3 * width), [&](auto& rule) {
    const double shared = std::min(rule.bottom, word.bottom) - std::max(rule.top, word.top);
    return rule.right - rule.left < max_thickness * width && shared > 0.5 * width;
  });
}

// The text of each of `count` glyphs, or nothing if that cannot be told. A font has the last few of these ligatures.
std::vector<std::string> letters_of(std::string_view word, size_t count) {
  constexpr auto all = std::to_array<std::string_view>({"tti", "ti", "tt", "tf", "ft", "ffi", "ffl", "ff", "fi", "fl"});
  for (const size_t used : {0, 2, 3, 5, 10}) {
    const std::span<const std::string_view> ligatures = std::span(all).last(used);
    std::vector<std::string> letters;
    for (std::string_view rest = word; !rest.empty(); rest.remove_prefix(letters.back().size())) {
      const auto joined = std::ranges::find_if(ligatures, [&](auto ligature) { return rest.starts_with(ligature); });
      letters.emplace_back(joined != ligatures.end() ? *joined : rest.substr(0, character_at(rest, 0).size));
    }
    if (letters.size() == count) return letters;
  }
  return {};
}

// Returns the letters. A word whose glyphs cannot be matched with its text goes as a whole.
std::string take_struck_letters(const InkedWord& word) {
  if (std::ranges::count(word.struck, true) == 0) return "";
  const std::vector<std::string> letters = letters_of(word.box->text, word.struck.size());
  if (letters.empty()) return std::exchange(word.box->text, {placeholder});
  std::string taken;
  std::string& kept = word.box->text = "";
  for (size_t at = 0; at < letters.size(); ++at) {
    (word.struck[at] ? taken : kept) += letters[at];
    if (word.struck[at] && !kept.ends_with(placeholder)) kept += placeholder;
  }
  return taken;
}

std::string without_placeholders(std::string_view words) {
  std::string kept;
  for (size_t at = 0; at < words.size(); ++at) {
    if (words[at] != placeholder) {
      kept += words[at];
    } else if (kept.ends_with(' ') && at + 1 < words.size() && is_one_of(words[at + 1], U" .,;")) {
      kept.pop_back();
    }
  }
  return collapse_spaces(kept);
}

std::u32string sorted_letters(std::string_view words) {
  std::u32string letters = to_codes(words);
  std::erase_if(letters, [](char32_t code) { return !is_letter(code) && !is_digit(code); });
  std::ranges::sort(letters);
  return letters;
}

}  // namespace

std::vector<StruckLine> mark_struck_letters(std::vector<WordLine>& lines, const Drawing& drawing) {
  const PageInk ink(drawing);
  std::vector<std::vector<InkedWord>> inked;
  for (WordLine& line : lines) {
    std::vector<InkedWord>& words = inked.emplace_back();
    for (TextBox& word : line) words.emplace_back(word, ink);
  }
  std::map<const Shape*, std::vector<InkedWord*>> reached;
  for (InkedWord& word : std::views::join(inked)) {
    if (is_struck_downwards(*word.box, ink)) word.struck.assign(word.struck.size(), true);
    for (const Shape& rule : ink.level_between(word.baseline - 0.7 * word.height, word.baseline + 0.35 * word.height)) {
      if (word.box->left < rule.right && rule.left < word.box->right) reached[&rule].push_back(&word);
    }
  }
  for (const auto& [rule, words] : reached) apply_level_rule(*rule, words);

  std::vector<StruckLine> found;
  for (const std::vector<InkedWord>& words : inked) {
    StruckLine result;
    for (const InkedWord& word : words) {
      result.whole += word.box->text + " ";
      result.struck += take_struck_letters(word) + " ";
    }
    result.struck = collapse_spaces(result.struck);
    if (!result.struck.empty()) found.push_back(std::move(result));
  }
  return found;
}

void remove_struck_letters(std::vector<PageRow>& rows) {
  for (PageRow& row : rows) {
    if (row.text().find(placeholder) == std::string::npos) continue;
    for (TextBox& box : row.boxes) box.text = without_placeholders(box.text);
    std::erase_if(row.boxes, [](const TextBox& box) { return box.text.empty(); });
    if (is_list_mark(row.text())) row.boxes.clear();
  }
  std::erase_if(rows, [](const PageRow& row) { return row.boxes.empty(); });
}

void skip_struck_lines(std::vector<Line>& lines, const std::vector<StruckLine>& struck, Outline& outline) {
  std::vector<std::u32string> letters;
  letters.reserve(lines.size());
  for (const Line& line : lines) letters.push_back(sorted_letters(line.text));
  const std::set<std::u32string> known(letters.begin(), letters.end());
  for (const StruckLine& line : struck) {
    const std::u32string wanted = sorted_letters(line.whole);
    const bool is_joined = !known.contains(wanted);  // with its neighbours, by pdftotext
    for (size_t at = 0; at < lines.size(); ++at) {
      if (is_joined ? !std::ranges::includes(letters[at], wanted) : letters[at] != wanted) continue;
      outline.skip(lines[at].number, std::exchange(lines[at].text, {}), "part of it is struck out");
    }
  }
}

}  // namespace silt::document
