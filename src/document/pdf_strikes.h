// Struck-out text. A PDF file does not mark it: a line is drawn through the letters, by the page or by an annotation.
#pragma once

#include "document/outline.h"
#include "document/pdf_drawing.h"
#include "document/pdf_page.h"

namespace silt::document {

struct StruckLine {
  std::string whole;
  std::string struck;  // the part of it
};

// Puts a placeholder for the letters that are struck out, which keeps the page's layout as it is.
std::vector<StruckLine> mark_struck_letters(std::vector<WordLine>& lines, const Drawing& drawing);

// Once the layout is known. A row of which only a list's marker is left goes too.
void remove_struck_letters(std::vector<PageRow>& rows);

// For a page that is read without its layout, where letters may come in another order: blanks and reports whole lines.
void skip_struck_lines(std::vector<Line>& lines, const std::vector<StruckLine>& struck, Outline& outline);

}  // namespace silt::document
