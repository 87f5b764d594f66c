// Finds the header of a table in a format that need not mark one: HTML, docx and PDF.
#pragma once

#include <vector>

#include "document/outline.h"

namespace silt::document {

struct GridRow {
  Table::Row row;
  bool is_header = false;  // marked as one, or all in bold
  bool has_label = false;  // its first cell alone is
};

// Several header rows are joined. With none marked, the first row is the header if the table has three columns or more
// and that row has no digit. Two columns with no header are labels and their values.
Table to_table(std::vector<GridRow> grid);

}  // namespace silt::document
