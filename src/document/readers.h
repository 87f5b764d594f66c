// The reader of each format. Each appends to an outline, and fails with the place and the cause.
#pragma once

#include <string_view>

#include "document/outline.h"

namespace silt::document {

// These take UTF-8 with \n for line ends.
void read_plain_text(std::string_view content, Outline& outline);
void read_markdown(std::string_view content, Outline& outline);
void read_csv(std::string_view content, Outline& outline);
void read_json_lines(std::string_view content, Outline& outline);
void read_json(std::string_view content, Outline& outline);
void read_html(std::string_view content, Outline& outline);

// These take a file's bytes.
void read_docx(std::string_view bytes, Outline& outline);
void read_pdf(std::string_view pdf, Outline& outline);

// Plain text whose lines have numbers of their own, as in a row.
void read_plain_lines(std::vector<Line> lines, Outline& outline);

// A piece of HTML that starts at `first_line` of another file.
void read_html_fragment(std::string_view content, int first_line, Outline& outline);

// The bullet or number that a line starts with, and the space after it. Empty if there is none.
std::string_view list_marker(std::string_view line);

}  // namespace silt::document
