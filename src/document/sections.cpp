#include "document/sections.h"

#include <map>
#include <ranges>

namespace silt::document {

Sections::Sections(const std::vector<Block>& blocks) {
  std::map<int, int> counts;
  for (const Block& block : blocks) {
    const auto* heading = std::get_if<Heading>(&block);
    if (heading && heading->level > 0) ++counts[heading->level];
  }
  if (!counts.empty() && counts.begin()->second == 1) title_level_ = counts.begin()->first;
}

std::vector<Line> Sections::open(const Heading& heading) {
  std::vector<Line> unused;
  for (; !open_.empty() && open_.back().heading.level >= heading.level; open_.pop_back()) {
    if (!open_.back().carried) unused.push_back(open_.back().heading.line);
  }
  if (!heading.line.text.empty()) open_.push_back({heading});
  return unused;
}

std::string Sections::nearest() {
  if (open_.empty()) return {};
  open_.back().carried = open_.back().has_text = true;
  return open_.back().heading.line.text;
}

std::string Sections::path(size_t limit) {
  std::string joined;
  for (Section& section : std::views::reverse(open_)) {
    if (!joined.empty() && section.heading.level == title_level_ && section.has_text) break;
    std::string longer = section.heading.line.text + (joined.empty() ? "" : ", " + joined);
    if (longer.size() > (joined.empty() ? limit : limit / 2)) break;
    joined = std::move(longer);
    section.carried = true;
  }
  return joined;
}

}  // namespace silt::document
