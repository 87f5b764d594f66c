// Recovers a table from rows of text that stand in columns. A PDF file has no other sign of one.
#pragma once

#include <span>

#include "document/outline.h"
#include "document/pdf_page.h"

namespace silt::document {

// How many of the rows form a table that starts at the first. 0 if none starts there.
size_t count_table_rows(std::span<const PageRow> rows);

Table table_of(std::span<const PageRow> rows);

}  // namespace silt::document
