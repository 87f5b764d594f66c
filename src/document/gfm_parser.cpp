#include "document/gfm_parser.h"

#include <cmark-gfm-extension_api.h>
#include <cmark-gfm.h>

#include <algorithm>
#include <mutex>

#include "base/error.h"
#include "document/script.h"
#include "text/characters.h"

// Its header includes a config.h that is not installed.
extern "C" void cmark_gfm_core_extensions_ensure_registered();

namespace silt::document {
namespace {

constexpr size_t max_markdown_cells = 1'000'000;

// The parser takes quadratic time for deep nesting, and fills short rows up to the width of their table.
void check_shape(const std::vector<Line>& lines, const Outline& outline) {
  size_t cells = 0;
  size_t width = 0;
  for (const auto& [line, number] : lines) {
    const std::string_view marks = std::string_view(line).substr(0, line.find_first_not_of(">-+*0123456789.) \t"));
    size_t depth = std::ranges::count(marks, '>');
    for (size_t at = 1; at < marks.size(); ++at)
      depth += marks[at] <= ' ' && is_one_of(marks[at - 1], U"-+*.)") ? 1 : 0;
    if (depth > max_nesting) fail("{}: lists and quotations may nest {} deep", outline.place(number), max_nesting);
    width = trim(line).empty() ? 0 : std::max<size_t>(width, std::ranges::count(line, '|'));
    cells += width;
    if (cells > max_markdown_cells) fail("{}: tables may hold {} cells", outline.place(number), max_markdown_cells);
  }
}

}  // namespace

MarkdownTree parse_gfm(const std::vector<Line>& lines, const Outline& outline,
                       std::initializer_list<const char*> extensions) {
  check_shape(lines, outline);
  static std::once_flag registered;
  std::call_once(registered, cmark_gfm_core_extensions_ensure_registered);
  static std::mutex parsing;  // the extensions' special characters are global while a parser runs
  const std::scoped_lock lock(parsing);
  const std::unique_ptr<cmark_parser, decltype(&cmark_parser_free)> parser(
      cmark_parser_new(CMARK_OPT_STRIKETHROUGH_DOUBLE_TILDE), cmark_parser_free);
  for (const char* name : extensions) {
    cmark_parser_attach_syntax_extension(parser.get(), cmark_find_syntax_extension(name));
  }
  for (const Line& line : lines) cmark_parser_feed(parser.get(), (line.text + "\n").c_str(), line.text.size() + 1);
  return {cmark_parser_finish(parser.get()), cmark_node_free};
}

std::string_view kind_of(cmark_node* node) { return cmark_node_get_type_string(node); }

std::string_view literal_of(cmark_node* node) { return node ? or_empty(cmark_node_get_literal(node)) : ""; }

}  // namespace silt::document
