#include "document/grid.h"

#include <algorithm>

#include "document/script.h"

namespace silt::document {
namespace {

constexpr size_t max_header_rows = 4;

bool could_be_header(const GridRow& first) {
  const auto has_digit = [](const std::string& cell) { return std::ranges::any_of(to_codes(cell), is_digit); };
  return !first.has_label && first.row.cells.size() > 2 && std::ranges::none_of(first.row.cells, has_digit);
}

}  // namespace

Table to_table(std::vector<GridRow> grid) {
  size_t headers = std::ranges::find(grid, false, &GridRow::is_header) - grid.begin();
  if (headers == grid.size() || headers > max_header_rows) headers = std::min<size_t>(headers, 1);
  if (headers == 0 && grid.size() > 1 && could_be_header(grid[0])) headers = 1;
  Table table{{}, grid.empty() ? 0 : grid[0].row.line};
  for (size_t index = 0; index < headers; ++index) {
    const std::vector<std::string>& cells = grid[index].row.cells;
    table.names.resize(std::max(table.names.size(), cells.size()));
    for (size_t column = 0; column < cells.size(); ++column) {
      std::string& name = table.names[column];
      if (!name.ends_with(cells[column])) name += (name.empty() ? "" : " ") + cells[column];
    }
  }
  for (size_t index = headers; index < grid.size(); ++index) {
    std::vector<std::string>& cells = grid[index].row.cells;
    if (headers == 0 && cells.size() == 2 && !cells[0].empty() && !cells[1].empty()) {
      cells = {cells[0] + (ends_with_colon(cells[0]) ? " " : ": ") + cells[1]};
    }
    table.rows.push_back(std::move(grid[index].row));
  }
  return table;
}

}  // namespace silt::document
