// The text of one paragraph of a docx file, as it reads with every tracked change accepted.
#pragma once

#include <vector>

#include "document/docx_styles.h"
#include "document/outline.h"
#include "document/package.h"

namespace silt::document {

struct DocxText {
  std::vector<Line> lines;
  bool is_bold = true;                 // in every run that has text
  std::vector<const xmlNode*> asides;  // its text boxes, and its references to footnotes and endnotes
};

// A paragraph of code keeps its spaces and gets no backticks.
DocxText read_docx_text(const xmlNode* paragraph, int number, bool is_code, const DocxStyles& styles,
                        const Relationships& links, Outline& outline);

}  // namespace silt::document
