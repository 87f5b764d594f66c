// The meaning of a row's named cells, whether they came from CSV or JSON.
#pragma once

#include <array>
#include <set>
#include <string>
#include <vector>

#include "document/outline.h"

namespace silt::document {

// Whether a column has this name, in any letter case.
bool is_named(std::string_view column, std::string_view name);

// Whether the columns are those of text, or of questions and answers. Any others make records.
bool has_teaching_columns(const std::vector<std::string>& names);

class RowReader {
 public:
  explicit RowReader(Outline& outline) : outline_(outline) {}

  // Holds for the rows that follow.
  void set_columns(std::vector<std::string> names, int line);

  // May have fewer cells than there are columns.
  void add(std::vector<std::string> cells, int line);

 private:
  enum Role : size_t { text_role, subject_role, question_role, answer_role, role_count };

  void add_answer(const std::vector<std::string>& cells, int line);
  void report_unused(const std::vector<std::string>& cells, int line, bool is_text);
  std::string_view cell(const std::vector<std::string>& cells, Role role) const;

  Outline& outline_;
  std::vector<std::string> names_;
  int names_line_ = 0;
  std::array<size_t, role_count> columns_{};  // past the names for a role that no column has
  bool holds_records_ = false;
  bool table_open_ = false;
  size_t count_ = 0;
  size_t cells_ = 0;
  std::set<std::string> reported_;
};

}  // namespace silt::document
