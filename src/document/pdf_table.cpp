#include "document/pdf_table.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "document/grid.h"
#include "document/script.h"
#include "document/unwrap.h"

namespace silt::document {
namespace {

constexpr size_t max_pdf_columns = 100;

// From the row above. Large at the top of a page or a column.
double pitch_of(const PageRow& row, const PageRow& above) {
  const double pitch = row.first().top - above.first().top;
  return row.page == above.page && pitch > 0 ? pitch : std::numeric_limits<double>::infinity();
}

// The columns are those of the fullest of the first rows, since a header may have no name for one.
const PageRow& widest_of(std::span<const PageRow> rows) {
  return *std::ranges::max_element(rows.first(std::min<size_t>(rows.size(), 3)), {},
                                   [](const PageRow& row) { return row.boxes.size(); });
}

double overlap(const TextBox& a, const TextBox& b) { return std::min(a.right, b.right) - std::max(a.left, b.left); }

size_t column_of(const TextBox& box, const PageRow& columns) {
  const auto nearness = [&](const TextBox& column) { return overlap(box, column); };
  return std::ranges::max_element(columns.boxes, {}, nearness) - columns.boxes.begin();
}

bool fits_columns(const PageRow& row, const PageRow& columns) {
  if (row.boxes.size() > columns.boxes.size()) return false;
  return std::ranges::all_of(row.boxes, [&](const TextBox& box) {
    return std::ranges::count_if(columns.boxes, [&](const TextBox& column) { return overlap(box, column) > 0; }) <= 1;
  });
}

// Lines within a cell are closer than rows are. In a table without padding, they leave the first column empty.
bool continues_record(const PageRow& row, const PageRow& above, const PageRow& columns, double row_pitch) {
  const bool tight = pitch_of(row, above) < 0.92 * row_pitch;
  if (row.boxes.size() == columns.boxes.size()) return tight;
  return column_of(row.first(), columns) > 0 ? tight || row.boxes.size() == 1 : tight;
}

// The usual distance of a record from the line above: the median, among the rows that start in the first column with a
// capital or a digit, or else among all that are full.
double find_row_pitch(std::span<const PageRow> rows, const PageRow& columns) {
  std::vector<double> full;
  std::vector<double> capitalised;
  for (size_t index = 1; index < rows.size(); ++index) {
    const double pitch = pitch_of(rows[index], rows[index - 1]);
    if (rows[index].boxes.size() < columns.boxes.size() || std::isinf(pitch)) continue;
    full.push_back(pitch);
    if (!is_lower(first_code(rows[index].first().text))) capitalised.push_back(pitch);
  }
  std::vector<double>& pitches = capitalised.empty() ? full : capitalised;
  std::ranges::sort(pitches);
  return pitches.empty() ? 0 : pitches[(pitches.size() - 1) / 2];
}

}  // namespace

size_t count_table_rows(std::span<const PageRow> rows) {
  if (rows[0].boxes.size() < 2) return 0;
  const PageRow& columns = widest_of(rows);
  if (columns.boxes.size() > max_pdf_columns || !fits_columns(rows[0], columns)) return 0;
  size_t count = 1;
  size_t wide = 1;
  for (size_t index = 1; index < rows.size() && fits_columns(rows[index], columns); ++index) {
    const PageRow& row = rows[index];
    const double size = rows[index - 1].first().size;
    const double pitch = pitch_of(row, rows[index - 1]);
    if (row.boxes.size() > 1) {
      if (pitch > 3 * size && !std::isinf(pitch)) break;
      ++wide;
    } else {
      const bool mid_cell = column_of(row.first(), columns) > 0 || is_lower(first_code(row.first().text));
      if (pitch > (mid_cell ? 1.6 : 1.1) * size || row.first().size > 1.1 * size) break;
    }
    count = index + 1;
  }
  return wide > 1 ? count : 0;
}

Table table_of(std::span<const PageRow> rows) {
  const PageRow& columns = widest_of(rows);
  const double row_pitch = find_row_pitch(rows, columns);
  std::vector<GridRow> grid;
  for (size_t index = 0; index < rows.size(); ++index) {
    const PageRow& row = rows[index];
    if (index > 0 && row.page > rows[index - 1].page && row.text() == rows[0].text()) continue;  // the header again
    if (index == 0 || !continues_record(row, rows[index - 1], columns, row_pitch)) {
      grid.push_back({{std::vector<std::string>(columns.boxes.size()), row.page}});
    }
    for (const TextBox& box : row.boxes) append_wrapped(grid.back().row.cells[column_of(box, columns)], box.text);
  }
  return to_table(std::move(grid));
}

}  // namespace silt::document
