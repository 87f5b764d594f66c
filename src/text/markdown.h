// The running text of a Markdown or plain document.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace silt {

using Paragraph = std::vector<std::string>;  // its lines; never none

// Each paragraph, list item and table row, without its bullet. Code, comments and most headings are left out.
std::vector<Paragraph> find_paragraphs(std::string_view document);

// Without emphasis, code marks, pictures and link targets.
std::string without_inline_markup(std::string_view line);

}  // namespace silt
