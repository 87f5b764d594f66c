#include "document/unwrap.h"

#include <algorithm>

#include "document/encoding.h"
#include "document/script.h"
#include "document/segmentation.h"
#include "text/characters.h"

namespace silt::document {
namespace {

// In columns.
constexpr size_t narrowest_wrap = 24;
constexpr size_t narrowest_usual_wrap = 55;  // below it, a full line alone is no sign of wrapping

char32_t first_letter(std::string_view line) { return first_code(without_opening_marks(line)); }

class Wrapping {
 public:
  explicit Wrapping(const std::vector<Line>& lines) : lines_(lines), closes_(lines.size()) {
    for (const Line& line : lines) {
      const bool unbreakable = first_word(line.text).size() == line.text.size();
      if (!unbreakable) width_ = std::max(width_, display_width(line.text));
    }
    for (size_t index = lines.size(); index-- > 0;) {
      const std::string& line = lines[index].text;
      const bool goes_on = index + 1 < lines.size() && (is_full(index, 0.7) || starts_small(index + 1));
      closes_[index] = ends_with_stop(line) || ends_with_colon(line) || (goes_on && closes_[index + 1]);
      wrapped_ = wrapped_ || (goes_on && closes_[index + 1] && starts_small(index + 1) && !ends_with_stop(line));
    }
  }

  // Whether the next line continues this one, which belongs to a run that began as `run` does.
  bool continues(size_t index, std::string_view run) const {
    const std::string& line = lines_[index].text;
    const std::string& next = lines_[index + 1].text;
    if (is_labelled(next) && (is_labelled(run) || !is_full(index, 1) || !closes_[index + 1])) return false;
    if (is_one_of(last_code(line), U",，、")) return true;
    const bool full = is_full(index, wrapped_ ? 0.7 : 0.9);
    if (ends_with_stop(line)) {
      return full && (wrapped_ || (ends_with_abbreviation(line) && (starts_small(index + 1) || is_wide())));
    }
    if (ends_with_colon(line)) return full && closes_[index + 1] && (wrapped_ || is_wide());
    if (starts_small(index + 1)) {
      const bool uses_capitals = !is_lower(first_letter(run));
      if (closes_[index + 1]) return uses_capitals || full;
      return full && (is_wide() || (uses_capitals && count_words(next) <= 2 && count_words(line) > 3));
    }
    return full && closes_[index + 1] && (wrapped_ || is_wide() || is_unspaced(first_letter(next)));
  }

 private:
  bool is_wide() const { return width_ >= narrowest_usual_wrap; }
  bool starts_small(size_t index) const { return is_lower(first_letter(lines_[index].text)); }

  // Whether the next word would have taken the line past a share of the width. Markup and proportional type make
  // wrapped lines uneven.
  bool is_full(size_t index, double share) const {
    const size_t needed = display_width(lines_[index].text) + 1 + display_width(first_word(lines_[index + 1].text));
    return width_ >= narrowest_wrap && static_cast<double>(needed) > share * static_cast<double>(width_);
  }

  const std::vector<Line>& lines_;
  std::vector<bool> closes_;  // whether a line, or those that it may be wrapped into, ends with punctuation
  size_t width_ = 0;
  bool wrapped_ = false;  // whether some sentence plainly runs over a line's end
};

// A line may have been broken after the hyphen of "well-known", which stays.
bool joins_without_space(std::string_view left, std::string_view right) {
  if (is_unspaced(last_code(left)) && is_unspaced(first_code(right))) return true;
  if (!left.ends_with('-')) return false;
  const char32_t before = last_code(left.substr(0, left.size() - 1));
  return (is_letter(before) || is_digit(before)) && (is_letter(first_code(right)) || is_digit(first_code(right)));
}

}  // namespace

int Run::line_at(size_t offset) const {
  return (std::ranges::upper_bound(starts, offset, {}, &Start::offset) - 1)->line;
}

std::vector<Run> unwrap(const std::vector<Line>& lines) {
  std::vector<Line> filled;
  for (const Line& line : lines) {
    std::string words(trim(normalise(line.text)));
    if (!words.empty()) filled.push_back({std::move(words), line.number});
  }
  const Wrapping wrapping(filled);
  std::vector<Run> runs;
  size_t first = 0;
  for (size_t index = 0; index < filled.size(); ++index) {
    if (index == 0 || !wrapping.continues(index - 1, filled[first].text)) {
      runs.emplace_back();
      first = index;
    }
    Run& run = runs.back();
    if (!run.text.empty() && !joins_without_space(run.text, filled[index].text)) run.text += ' ';
    run.starts.push_back({run.text.size(), filled[index].number});
    run.text += filled[index].text;
  }
  return runs;
}

}  // namespace silt::document
