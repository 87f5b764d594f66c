#include "base/spelling.h"

#include <algorithm>
#include <cctype>
#include <cstdlib>
#include <numeric>
#include <vector>

namespace silt {
namespace {

bool same_letter(unsigned char a, unsigned char b) { return std::tolower(a) == std::tolower(b); }

// The optimal string alignment distance, by rows.
size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  std::vector<size_t> above = row;
  for (size_t i = 1; i <= a.size(); ++i) {
    const std::vector<size_t> two_above = above;
    above = row;
    row[0] = i;
    for (size_t j = 1; j <= b.size(); ++j) {
      row[j] = std::min({above[j] + 1, row[j - 1] + 1, above[j - 1] + (same_letter(a[i - 1], b[j - 1]) ? 0 : 1)});
      const bool is_swap = i > 1 && j > 1 && same_letter(a[i - 1], b[j - 2]) && same_letter(a[i - 2], b[j - 1]);
      if (is_swap) row[j] = std::min(row[j], two_above[j - 2] + 1);
    }
  }
  return row.back();
}

}  // namespace

std::optional<std::string> closest_word(std::string_view typed, std::span<const std::string> known) {
  std::optional<std::string> best;
  size_t too_far = typed.size() < 6 ? 2 : 3;
  for (const std::string& word : known) {
    if (static_cast<size_t>(std::abs(std::ssize(word) - std::ssize(typed))) >= too_far) continue;
    if (const size_t distance = edit_distance(typed, word); distance < too_far) {
      best = word;
      too_far = distance;
    }
  }
  return best;
}

std::string suggestion(std::string_view typed, std::span<const std::string> known) {
  std::optional<std::string> meant = closest_word(typed, known);
  const auto begins = [&](const std::string& word) { return word.starts_with(typed); };
  if (!meant && std::ranges::count_if(known, begins) == 1) meant = *std::ranges::find_if(known, begins);
  return meant ? "; did you mean " + *meant + "?" : "";
}

}  // namespace silt
