#include "document/unwrap.h"

#include <algorithm>

#include "document/encoding.h"
#include "document/script.h"
#include "document/segmentation.h"
#include "text/characters.h"

namespace silt::document {
namespace {

constexpr size_t run_start_bytes = 100;  // enough to tell how a run began

// In columns.
constexpr size_t narrowest_wrap = 24;
constexpr size_t narrowest_prose_wrap = 35;
constexpr size_t narrowest_usual_wrap = 55;  // below it, a full line alone is no sign of wrapping

char32_t first_letter(std::string_view line) { return first_code(without_opening_marks(line)); }

class Wrapping {
 public:
  explicit Wrapping(const std::vector<Line>& lines) : lines_(lines), closes_(lines.size()) {
    for (const Line& line : lines) {
      const bool unbreakable = first_word(line.text).size() == line.text.size();  // such as a long address
      if (!unbreakable) width_ = std::max(width_, display_width(line.text));
    }
    for (size_t index = lines.size(); index-- > 0;) {
      const std::string& line = lines[index].text;
      const bool goes_on =
          index + 1 < lines.size() && (is_full(index, 0.7) || starts_small(index + 1) || line.ends_with(','));
      closes_[index] = ends_with_stop(line) || ends_with_colon(line) || (goes_on && closes_[index + 1]);
      wrapped_ = wrapped_ || (goes_on && closes_[index + 1] && shows_wrapping(index));
    }
  }

  // Whether the next line continues this one, which belongs to a run that began as `run` does.
  bool continues(size_t index, std::string_view run) const {
    const std::string& line = lines_[index].text;
    const std::string& next = lines_[index + 1].text;
    const bool full = is_full(index, wrapped_ ? 0.7 : 0.9);
    const bool uses_capitals = !is_lower(first_letter(run));
    const bool starts_like_run = is_labelled(run) && !(uses_capitals && starts_small(index + 1));
    if (is_labelled(next) && (starts_like_run || !full || !closes_[index + 1])) return false;
    if (is_one_of(last_code(line), U",，、")) return true;
    if (ends_with_stop(line)) {
      const bool abbreviated = ends_with_abbreviation(line) && (starts_small(index + 1) || is_wide());
      return full && (wrapped_ || abbreviated);
    }
    if (ends_with_colon(line)) return full && closes_[index + 1] && (wrapped_ || is_wide());
    if (starts_small(index + 1)) {
      if (closes_[index + 1]) return uses_capitals || full;
      return full && (is_wide() || (uses_capitals && count_words(next) <= 2 && count_words(line) > 3));
    }
    const bool ends_in_one_word = ends_with_stop(next) && count_words(first_word(next)) == count_words(next);
    return closes_[index + 1] && ((full && wrapped_) || ends_in_one_word);
  }

 private:
  // Lines that were typed one by one each hold one sentence, and start with a capital if any does.
  bool shows_wrapping(size_t index) const {
    const std::string& line = lines_[index].text;
    const std::string& next = lines_[index + 1].text;
    if (!ends_with_stop(line) && starts_small(index + 1)) return true;
    if (!is_full(index, 0.9)) return false;
    const bool holds_several = find_sentences(line).size() > 1 || find_sentences(next).size() > 1;
    if (holds_several && width_ >= narrowest_prose_wrap) return true;
    return !ends_with_stop(line) && !is_labelled(next) && (is_wide() || is_unspaced(last_code(line)));
  }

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
  if (is_unspaced(last_code(left)) || is_unspaced(first_code(right))) return true;
  if (!left.ends_with('-')) return false;
  const char32_t before = last_code(left.substr(0, left.size() - 1));
  return (is_letter(before) || is_digit(before)) && (is_letter(first_code(right)) || is_digit(first_code(right)));
}

}  // namespace

int Run::line_at(size_t offset) const {
  return (std::ranges::upper_bound(starts, offset, {}, &Start::offset) - 1)->line;
}

void append_wrapped(std::string& words, std::string_view line) {
  if (!words.empty() && !joins_without_space(words, line)) words += ' ';
  words += line;
}

std::vector<Run> unwrap(const std::vector<Line>& lines) {
  std::vector<Line> filled;
  for (const Line& line : lines) {
    std::string words(trim(normalise(line.text)));
    if (!words.empty()) filled.push_back({std::move(words), line.number});
  }
  const Wrapping wrapping(filled);
  std::vector<Run> runs;

  for (size_t index = 0; index < filled.size(); ++index) {
    if (index == 0 || !wrapping.continues(index - 1, std::string_view(runs.back().text).substr(0, run_start_bytes))) {
      runs.emplace_back();
    }
    Run& run = runs.back();
    run.starts.push_back({run.text.size(), filled[index].number});
    append_wrapped(run.text, filled[index].text);
  }
  return runs;
}

}  // namespace silt::document
