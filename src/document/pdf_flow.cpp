#include "document/pdf_flow.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "base/error.h"
#include "document/readers.h"
#include "document/script.h"
#include "text/characters.h"

namespace silt::document {
namespace {

constexpr int max_unnumbered_pages = 30;

// A row's height with its text, and the same with each of its first numbers in turn counted from the page's.
std::vector<std::string> signatures_of(const PageRow& row) {
  constexpr std::string_view digits = "0123456789";
  constexpr size_t max_signatures = 8;
  const std::string words = row.text();
  const double height = std::round(row.first().top);
  std::vector<std::string> signatures = {text("{} {}", height, words)};
  for (size_t at = words.find_first_of(digits); at != words.npos && signatures.size() < max_signatures;) {
    const size_t end = std::min(words.find_first_not_of(digits, at), words.size());
    const int number = std::stoi(words.substr(at, std::min<size_t>(end - at, 9)));
    const int unnumbered = row.page - number;
    if (std::abs(unnumbered) <= max_unnumbered_pages) {
      signatures.push_back(text("{} {}#{}#{}", height, words.substr(0, at), unnumbered, words.substr(end)));
    }
    at = words.find_first_of(digits, end);
  }
  return signatures;
}

}  // namespace

void remove_running_rows(std::vector<Page>& pages, Outline& outline) {
  const auto stands_apart = [](const Page& page, bool top) {
    if (page.size() < 2) return false;
    const size_t upper = top ? 0 : page.size() - 2;
    const size_t cells = page[upper].boxes.size();
    if (top && page[0].first().size > 1.2 * page[page.size() / 2].first().size) return false;  // a heading
    if (cells > 1 && cells == page[upper + 1].boxes.size()) return false;                      // two rows of a table
    return std::abs(page[upper + 1].first().top - page[upper].first().bottom) > page[upper].first().size;
  };
  for (const bool top : {true, false}) {
    std::map<std::string, size_t> counts;
    for (const Page& page : pages) {
      if (!stands_apart(page, top)) continue;
      for (const std::string& signature : signatures_of(top ? page.front() : page.back())) ++counts[signature];
    }
    for (Page& page : pages) {
      if (!stands_apart(page, top)) continue;
      const auto row = top ? page.begin() : page.end() - 1;
      const std::string words = row->text();
      const bool is_number = words.size() <= 3 && words.find_first_not_of("0123456789ivx") == words.npos;
      const auto recurs = [&](const std::string& signature) { return counts[signature] > 1; };
      if (!is_number && std::ranges::none_of(signatures_of(*row), recurs)) continue;
      outline.skip(row->page, words, "the header or footer of a page");
      page.erase(row);
    }
  }
}

void take_footnotes(Page& page, std::vector<Line>& notes) {
  std::set<std::string> raised;
  const auto number_at = [](const std::string& words, size_t at) {
    return words.substr(at, words.find_first_not_of("0123456789", at) - at);
  };
  const auto opens_note = [&](const PageRow& row) {
    const std::string number = number_at(row.first().text, 0);
    return raised.contains(number) && row.boxes.size() == 1 && list_marker(row.first().text).empty();
  };
  auto start = page.begin();
  for (; start != page.end(); ++start) {
    const bool low = 2 * (start - page.begin()) >= std::ssize(page);
    if (low && opens_note(*start) && start->first().top - (start - 1)->first().bottom > 0.3 * start->first().size)
      break;
    const std::string words = start->text();
    for (size_t at = words.find_first_of("[^"); at != words.npos; at = words.find_first_of("[^", at + 1)) {
      if (!number_at(words, at + 1).empty()) raised.insert(number_at(words, at + 1));
    }
  }
  auto end = start;
  for (; end != page.end() && end->boxes.size() == 1 && end->first().top >= start->first().top; ++end) {
    if (opens_note(*end)) notes.push_back({{}, end->page});
    notes.push_back({end->text(), end->page});
  }
  page.erase(start, end);
}

void undo_hyphenation(std::vector<PageRow>& rows) {
  const auto letters_of = [](std::string_view word) {
    while (!word.empty() && is_one_of(word.back(), U".,;:!?)\"")) word.remove_suffix(1);
    return ascii_lower(without_opening_marks(word));
  };
  std::set<std::string> words;
  for (const PageRow& row : rows) {
    const std::string line = row.text();
    for (size_t at = 0; at < line.size(); at = std::min(line.find(' ', at), line.size()) + 1) {
      words.insert(letters_of(std::string_view(line).substr(at, line.find(' ', at) - at)));
    }
  }
  struct Break {
    size_t row;
    bool seen_whole, seen_hyphenated;
  };
  std::vector<Break> breaks;
  for (size_t index = 0; index + 1 < rows.size(); ++index) {
    const std::string& line = rows[index].first().text;
    const std::string& next = rows[index + 1].first().text;
    if (rows[index].boxes.size() + rows[index + 1].boxes.size() > 2 || !line.ends_with('-')) continue;
    const std::string head = letters_of(line.substr(line.rfind(' ') + 1, line.size() - line.rfind(' ') - 2));
    const std::string tail = letters_of(first_word(next));
    if (!is_lower(last_code(head)) || !is_lower(first_code(next))) continue;
    breaks.push_back({index, words.contains(head + tail), words.contains(text("{}-{}", head, tail))});
  }
  const bool hyphenates = std::ranges::count(breaks, true, &Break::seen_whole) >= 2;
  for (const auto& [index, seen_whole, seen_hyphenated] : breaks) {
    if (seen_hyphenated || (!seen_whole && !hyphenates)) continue;
    std::string& line = rows[index].boxes[0].text;
    std::string& next = rows[index + 1].boxes[0].text;
    const size_t head = line.rfind(' ') + 1;
    if (head == 0) continue;
    next.insert(0, line, head, line.size() - head - 1);
    line.erase(head - 1);
  }
}

}  // namespace silt::document
