// cmark-gfm, made safe for several threads and for foreign text.
#pragma once

#include <memory>

#include "document/outline.h"

struct cmark_node;

namespace silt::document {

using MarkdownTree = std::unique_ptr<cmark_node, void (*)(cmark_node*)>;

// `outline` names the text in an error, which is for deep nesting or a huge table.
MarkdownTree parse_gfm(const std::vector<Line>& lines, const Outline& outline,
                       std::initializer_list<const char*> extensions);

inline std::string_view or_empty(const char* words) { return words ? words : ""; }
std::string_view kind_of(cmark_node* node);
std::string_view literal_of(cmark_node* node);  // empty for no node

}  // namespace silt::document
