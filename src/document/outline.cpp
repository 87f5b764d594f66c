#include "document/outline.h"

#include "base/error.h"
#include "text/characters.h"

namespace silt::document {

std::string Outline::name() const {
  if (source.empty()) return "the text";
  std::string shown;
  for (const Path& part : Path(source)) shown = (Path(shown) / printable(part.string())).string();
  return shown;
}

std::string Outline::place(int line) const { return text("{}, {} {}", name(), unit, line); }

void Outline::skip(int line, std::string_view content, std::string_view reason) {
  for (; !content.empty(); line += unit == "line" ? 1 : 0) {
    const std::string_view words = trim(take_line(content));
    if (words.empty()) continue;
    if (skipped.size() == max_document_entries) {
      fail("{} has more than {} lines that cannot be taught", name(), max_document_entries);
    }
    skipped.push_back({source, line, std::string(words), std::string(reason)});
  }
}

void Outline::check_prose_size(size_t bytes) const {
  if (bytes > max_prose_bytes)
    fail("{}: the text is longer than {}; split it up", name(), human_bytes(max_prose_bytes));
}

std::vector<Line> split_lines(std::string_view content, int first, int step) {
  std::vector<Line> lines;
  for (int number = first; !content.empty(); number += step) lines.push_back({std::string(take_line(content)), number});
  return lines;
}

std::string on_one_line(const std::vector<Line>& lines) {
  std::string joined;
  for (const Line& line : lines) {
    const std::string_view words = trim(line.text);
    if (!words.empty()) joined.append(joined.empty() ? "" : " ").append(words);
  }
  return joined;
}

}  // namespace silt::document
