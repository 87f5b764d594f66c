#include "document/rows.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "document/encoding.h"
#include "document/readers.h"
#include "text/characters.h"

namespace silt::document {
namespace {

constexpr std::array<std::string_view, 4> role_names = {"text", "subject", "question", "answer"};

size_t count_named(const std::vector<std::string>& names, std::string_view name) {
  return std::ranges::count_if(names, [&](const std::string& column) { return is_named(column, name); });
}

}  // namespace

bool is_named(std::string_view column, std::string_view name) { return ascii_lower(trim(column)) == name; }

bool has_teaching_columns(const std::vector<std::string>& names) {
  const size_t questions = count_named(names, "question");
  const size_t answers = count_named(names, "answer");
  const bool half_a_row =
      questions + answers > 0 && questions + answers + count_named(names, "subject") == names.size();
  return count_named(names, "text") > 0 || (questions > 0 && answers > 0) || half_a_row;
}

void RowReader::set_columns(std::vector<std::string> names, int line) {
  if (names == names_) return;
  names_ = std::move(names);
  names_line_ = line;
  holds_records_ = !has_teaching_columns(names_);
  table_open_ = false;
  for (size_t role = 0; role < role_count && !holds_records_; ++role) {
    const std::string_view name = role_names[role];
    if (count_named(names_, name) > 1) fail("{}: two columns are named {}", outline_.place(line), name);
    const auto found = std::ranges::find_if(names_, [&](const std::string& column) { return is_named(column, name); });
    columns_[role] = found - names_.begin();
  }
}

std::string_view RowReader::cell(const std::vector<std::string>& cells, Role role) const {
  return columns_[role] < cells.size() ? trim(cells[columns_[role]]) : "";
}

void RowReader::add(std::vector<std::string> cells, int line) {
  if (++count_ > max_file_rows) fail("{}: a file may hold {} rows; split it up", outline_.place(line), max_file_rows);
  cells_ += cells.size();
  if (cells_ > max_file_cells) {
    fail("{}: a file may hold {} cells; split it up", outline_.place(line), max_file_cells);
  }
  for (std::string& value : cells) {
    if (value.size() > max_prose_bytes) {
      fail("{}: the text is longer than {}; split it up", outline_.place(line), human_bytes(max_prose_bytes));
    }
    value = normalise(value);
  }
  if (holds_records_) {
    if (!std::exchange(table_open_, true)) outline_.blocks.emplace_back(Table{names_, names_line_});
    std::get<Table>(outline_.blocks.back()).rows.push_back({std::move(cells), line});
    return;
  }
  const std::string_view prose = cell(cells, text_role);
  if (prose.empty()) {
    add_answer(cells, line);
  } else {
    read_plain_lines(split_lines(prose, line, 0), outline_);
    outline_.blocks.emplace_back(Heading{});
  }
  report_unused(cells, line, !prose.empty());
}

void RowReader::add_answer(const std::vector<std::string>& cells, int line) {
  if (cell(cells, question_role).empty() && cell(cells, answer_role).empty()) {
    fail("{}: the row has no text, nor a question and an answer", outline_.place(line));
  }
  for (const Role role : {subject_role, question_role, answer_role}) {
    const size_t size = cell(cells, role).size();
    if (size == 0 && role != subject_role) fail("{}: the row has no {}", outline_.place(line), role_names[role]);
    if (size > max_field_bytes) {
      fail("{}: the {} is longer than {} bytes", outline_.place(line), role_names[role], max_field_bytes);
    }
  }
  outline_.blocks.emplace_back(Answer{{.text = std::string(cell(cells, answer_role)),
                                       .subject = collapse_spaces(cell(cells, subject_role)),
                                       .question = collapse_spaces(cell(cells, question_role)),
                                       .line = line}});
}

// Once for each column, at its first value.
void RowReader::report_unused(const std::vector<std::string>& cells, int line, bool is_text) {
  for (size_t column = 0; column < cells.size(); ++column) {
    const bool used = is_text ? column == columns_[text_role] : std::ranges::count(columns_, column) > 0;
    if (used || trim(cells[column]).empty() || !reported_.insert(names_[column]).second) continue;
    outline_.skip(line, collapse_spaces(cells[column]),
                  text("the column \"{}\" is not used in rows with {}", printable(trim(names_[column])),
                       is_text ? "a text" : "a question and an answer"));
  }
}

}  // namespace silt::document
