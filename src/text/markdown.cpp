#include "text/markdown.h"

#include <algorithm>
#include <array>
#include <cctype>

#include "text/characters.h"

namespace silt {
namespace {

constexpr size_t npos = std::string_view::npos;
constexpr size_t longest_column_name = 100;

bool made_of(std::string_view line, std::string_view letters) { return line.find_first_not_of(letters) == npos; }

bool is_word_byte(char byte) { return std::isalnum(static_cast<unsigned char>(byte)) != 0; }

void skip_front_matter(std::string_view& document) {
  std::string_view rest = document;
  if (trim(take_line(rest)) != "---") return;
  for (bool first = true; !rest.empty(); first = false) {
    const std::string_view line = trim(take_line(rest));
    if (first && line.find(':') == npos) return;
    if (line != "---") continue;
    document = rest;
    return;
  }
}

// Removes a bullet or a number, and a tick box after it.
bool take_list_marker(std::string_view& line) {
  const std::string_view marker = line.substr(0, line.find_first_of(" \t"));
  const bool bullet = marker == "-" || marker == "*" || marker == "+" || marker == "•" || marker == "–";
  const bool number = marker.size() >= 2 && marker.size() <= 4 && (marker.ends_with('.') || marker.ends_with(')')) &&
                      made_of(marker.substr(0, marker.size() - 1), "0123456789");
  if (marker.size() == line.size() || (!bullet && !number)) return false;
  line = trim(line.substr(marker.size()));
  if (line.starts_with("[ ] ") || line.starts_with("[x] ") || line.starts_with("[X] ")) line = trim(line.substr(4));
  return true;
}

std::vector<std::string_view> table_cells(std::string_view row) {
  std::vector<std::string_view> cells;
  for (size_t at = 1, end = 0; at < row.size(); at = end + 1) {
    end = std::min(row.find('|', at), row.size());
    cells.push_back(trim(row.substr(at, end - at)));
  }
  return cells;
}

// "Name: Rex, Age: 3"
std::string describe_row(const std::vector<std::string_view>& names, std::string_view row) {
  const std::vector<std::string_view> cells = table_cells(row);
  std::string result;
  for (size_t column = 0; column < cells.size(); ++column) {
    if (cells[column].empty()) continue;
    if (!result.empty()) result += ", ";
    const std::string_view name = column < names.size() ? names[column] : "";
    if (!name.empty() && name.size() <= longest_column_name) result.append(name).append(": ");
    result += cells[column];
  }
  return result;
}

class BlockReader {
 public:
  void read(std::string_view line) {
    line = trim(line);
    while (line.starts_with('>')) line = trim(line.substr(1));
    if (!closer_.empty()) {
      if (closer_ == "-->" ? line.ends_with(closer_) : line.starts_with(closer_)) closer_ = {};
      return;
    }
    if (!line.starts_with('|')) column_names_.clear();
    if (!read_block(line)) read_running_text(line);
  }

  std::vector<Paragraph> paragraphs;

 private:
  // Returns whether the line was a block of its own.
  bool read_block(std::string_view line) {
    const size_t hashes = line.find_first_not_of('#');
    if ((line.starts_with("```") || line.starts_with("~~~")) && line.find('`', line.find_first_not_of('`')) == npos) {
      closer_ = line.substr(0, line.find_first_not_of(line[0]));
    } else if (line.starts_with("<!--")) {
      closer_ = line.find("-->") == npos ? "-->" : "";
    } else if (line.starts_with('|') && line.ends_with('|')) {
      read_table_row(line);
    } else if (made_of(line, "-=*_# ")) {
      const bool underline = line.size() >= 3 && (made_of(line, "=") || made_of(line, "-"));
      if (underline && open_ && paragraphs.back().size() == 1 && !paragraphs.back()[0].ends_with('.')) {
        paragraphs.pop_back();
      }
    } else if (hashes > 0 && line[hashes] == ' ') {
      if (line.ends_with('.')) paragraphs.push_back({std::string(trim(line.substr(hashes)))});
    } else {
      return false;
    }
    open_ = false;
    return true;
  }

  void read_table_row(std::string_view line) {
    if (column_names_.empty()) {
      column_names_ = table_cells(line);
    } else if (!made_of(line, "|-: \t")) {
      std::string row = describe_row(column_names_, line);
      if (!row.empty()) paragraphs.push_back({std::move(row)});
    }
  }

  void read_running_text(std::string_view line) {
    if (take_list_marker(line) || !open_) paragraphs.emplace_back();
    paragraphs.back().emplace_back(line);
    open_ = true;
  }

  bool open_ = false;        // whether the last paragraph may go on
  std::string_view closer_;  // ends the code block or the comment that is being skipped
  std::vector<std::string_view> column_names_;
};

// Copies a line, and blanks out an opening mark when its closing mark turns up.
class InlineReader {
 public:
  explicit InlineReader(std::string_view line) : line_(line), last_parenthesis_(line.rfind(')')) {}

  std::string read() {
    while (at_ < line_.size()) {
      if (!read_escape() && !read_code() && !read_link() && !read_emphasis()) result_ += line_[at_++];
    }
    std::erase(result_, blank);
    return result_;
  }

 private:
  static constexpr char blank = '\0';
  static constexpr std::string_view marks = "*_~";

  char peek(size_t at) const { return at < line_.size() ? line_[at] : ' '; }
  size_t run_size() const { return std::min(line_.find_first_not_of(line_[at_], at_), line_.size()) - at_; }

  bool read_escape() {
    if (line_[at_] != '\\' || std::string_view("*_`[]#|").find(peek(at_ + 1)) == npos) return false;
    result_ += line_[at_ + 1];
    at_ += 2;
    return true;
  }

  bool read_code() {
    if (line_[at_] != '`') return false;
    const size_t start = at_ + run_size();
    const size_t end = line_.find('`', start);
    result_ += end == npos ? line_.substr(at_, start - at_) : line_.substr(start, end - start);
    at_ = end == npos ? start : end;
    if (end != npos) at_ += run_size();
    return true;
  }

  bool read_link() {
    if (line_[at_] == '[') link_ = result_.size();
    if (link_ == npos || line_.substr(at_, 2) != "](" || last_parenthesis_ == npos || last_parenthesis_ < at_) {
      return false;
    }
    const bool picture = link_ > 0 && result_[link_ - 1] == '!';
    std::fill(result_.begin() + (picture ? link_ - 1 : link_), picture ? result_.end() : result_.begin() + link_ + 1,
              blank);
    link_ = npos;
    at_ = line_.find(')', at_) + 1;
    return true;
  }

  bool read_emphasis() {
    const size_t mark = marks.find(line_[at_]);
    if (mark == npos) return false;
    const size_t size = run_size();
    const char before = peek(at_ - 1);
    const char after = peek(at_ + size);
    std::vector<Run>& open = open_[mark];
    if (!open.empty() && before != ' ' && !is_word_byte(after)) {
      std::fill_n(result_.begin() + open.back().at, open.back().size, blank);
      open.pop_back();
    } else {
      if (after != ' ' && !is_word_byte(before) && (line_[at_] != '~' || size == 2)) {
        open.push_back({result_.size(), size});
      }
      result_ += line_.substr(at_, size);
    }
    at_ += size;
    return true;
  }

  struct Run {
    size_t at;
    size_t size;
  };

  std::string_view line_;
  size_t last_parenthesis_;
  size_t at_ = 0;
  size_t link_ = npos;  // where the last '[' is in the result
  std::array<std::vector<Run>, marks.size()> open_;
  std::string result_;
};

}  // namespace

std::vector<Paragraph> find_paragraphs(std::string_view document) {
  skip_front_matter(document);
  BlockReader reader;
  while (!document.empty()) reader.read(take_line(document));
  return std::move(reader.paragraphs);
}

std::string without_inline_markup(std::string_view line) { return InlineReader(line).read(); }

}  // namespace silt
