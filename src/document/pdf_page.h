// Layout analysis: from the boxes of a page's words to rows of text in reading order.
#pragma once

#include <string>
#include <vector>

#include "document/xml.h"

namespace silt::document {

// Words that follow each other on a line. In points, from the top left corner.
struct TextBox {
  std::string text;
  double left = 0, top = 0, right = 0, bottom = 0;
  double size = 0;  // the height of most of its letters
  int block = 0;    // poppler's guess at its paragraph, unique in the page
};

// The boxes of one column of the page that stand side by side, from left to right. Several mean a table.
struct PageRow {
  std::vector<TextBox> boxes;
  int page = 0;

  const TextBox& first() const { return boxes.front(); }
  std::string text() const;
};

using WordLine = std::vector<TextBox>;  // a box for each word; never empty

// `page` is an element of the output of pdftotext -bbox-layout.
std::vector<WordLine> read_words(const xmlNode* page);

TextBox join_words(const WordLine& words);

// Whether the text is only a bullet, a tick box or an item's number.
bool is_list_mark(const std::string& words);

std::vector<PageRow> arrange_in_rows(std::vector<TextBox> boxes, int page);

}  // namespace silt::document
