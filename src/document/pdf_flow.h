// Undoes what breaking a text into pages and lines did to it.
#pragma once

#include <vector>

#include "document/outline.h"
#include "document/pdf_page.h"

namespace silt::document {

using Page = std::vector<PageRow>;

// A page's first or last row is a running header or footer if it stands apart, and is a bare number or recurs at the
// same height with no change but in one number, which follows the page's.
void remove_running_rows(std::vector<Page>& pages, Outline& outline);

// A footnote starts in the lower half of a page with a number that was raised above it. Left in place, it would split
// the sentence that runs on to the next page.
void take_footnotes(Page& page, std::vector<Line>& notes);

// The hyphen at a line's end goes if the document has the word without it, or if it evidently hyphenates and never has
// the word with it.
void undo_hyphenation(std::vector<PageRow>& rows);

}  // namespace silt::document
