#include "render/markdown.h"

#include <cmark-gfm-extension_api.h>
#include <cmark-gfm.h>

#include <algorithm>
#include <array>
#include <map>

#include "base/error.h"
#include "document/gfm_parser.h"
#include "render/highlight.h"
#include "text/characters.h"

// Their header includes a config.h that is not installed.
extern "C" uint8_t* cmark_gfm_extensions_get_table_alignments(cmark_node* table);
extern "C" bool cmark_gfm_extensions_get_tasklist_item_checked(cmark_node* item);

namespace silt {
namespace {

using document::kind_of;
using document::literal_of;
using document::or_empty;

JsonValue element(std::string_view tag, JsonValue attributes = JsonValue::object()) {
  return JsonValue::array({tag, std::move(attributes)});
}

JsonValue with_text(JsonValue parent, std::string_view content) {
  parent.append(content);
  return parent;
}

bool is_safe_link(std::string_view address) {
  constexpr auto starts = std::to_array<std::string_view>({"https://", "http://", "mailto:"});
  const std::string lower = ascii_lower(address);
  return std::ranges::any_of(starts, [&](std::string_view start) { return lower.starts_with(start); });
}

// A table's cell has no other way to break a line.
bool is_line_break(std::string_view html) { return html == "<br>" || html == "<br/>" || html == "<br />"; }

// The parser also ends a line at \r, and the limits on lines must see the same lines.
std::string with_line_feeds(std::string_view markdown) {
  std::string result;
  for (size_t at = 0; at < markdown.size(); ++at) {
    if (markdown.substr(at, 2) != "\r\n") result += markdown[at] == '\r' ? '\n' : markdown[at];
  }
  return result;
}

class TreeWriter {
 public:
  JsonValue with_children(JsonValue parent, cmark_node* node, int depth) {
    if (depth > 2 * document::max_nesting) fail("markup may nest {} deep", document::max_nesting);
    for (cmark_node* child = cmark_node_first_child(node); child; child = cmark_node_next(child)) {
      parent.append(write(child, depth + 1));
    }
    return parent;
  }

 private:
  JsonValue write(cmark_node* node, int depth) {
    static const std::map<std::string_view, std::string_view> plain_tags = {
        {"paragraph", "p"}, {"block_quote", "blockquote"}, {"item", "li"},           {"thematic_break", "hr"},
        {"emph", "em"},     {"strong", "strong"},          {"strikethrough", "del"}, {"softbreak", "br"},
        {"linebreak", "br"}};
    const std::string_view kind = kind_of(node);
    const auto filled = [&](JsonValue parent) { return with_children(std::move(parent), node, depth); };
    if (plain_tags.contains(kind)) return filled(element(plain_tags.at(kind)));
    if (kind == "heading") return filled(element(text("h{}", cmark_node_get_heading_level(node))));
    if (kind == "tasklist") {
      const bool checked = cmark_gfm_extensions_get_tasklist_item_checked(node);
      return filled(element("li", JsonValue::object({{"checked", checked}})));
    }
    if (kind == "list") {
      JsonValue attributes = JsonValue::object({{"tight", cmark_node_get_list_tight(node) != 0}});
      if (cmark_node_get_list_type(node) != CMARK_ORDERED_LIST) return filled(element("ul", std::move(attributes)));
      return filled(element("ol", attributes.set("start", cmark_node_get_list_start(node))));
    }
    if (kind == "link" || kind == "image") return write_link(node, depth);
    if (kind == "table") return write_table(node, depth);
    if (kind == "code_block") return write_code(node);
    if (kind == "code") return with_text(element("code"), literal_of(node));
    if (kind == "html_block") return with_text(element("p"), trim(literal_of(node)));
    if (kind == "html_inline" && is_line_break(literal_of(node))) return element("br");
    return literal_of(node);
  }

  JsonValue write_link(cmark_node* node, int depth) {
    const std::string_view address = or_empty(cmark_node_get_url(node));
    JsonValue link = is_safe_link(address) ? element("a", JsonValue::object({{"href", address}})) : element("span");
    if (!cmark_node_first_child(node)) return with_text(std::move(link), address);
    link = with_children(std::move(link), node, depth);
    return is_safe_link(address) ? link : with_text(std::move(link), text(" ({})", address));
  }

  JsonValue write_table(cmark_node* node, int depth) {
    const uint8_t* alignments = cmark_gfm_extensions_get_table_alignments(node);
    JsonValue table = element("table");
    for (cmark_node* row = cmark_node_first_child(node); row; row = cmark_node_next(row)) {
      JsonValue cells = element("tr");
      const uint8_t* alignment = alignments;
      for (cmark_node* cell = cmark_node_first_child(row); cell; cell = cmark_node_next(cell), ++alignment) {
        JsonValue attributes = JsonValue::object();
        if (*alignment == 'c' || *alignment == 'r') attributes.set("class", *alignment == 'c' ? "center" : "right");
        const std::string_view tag = row == cmark_node_first_child(node) ? "th" : "td";
        cells.append(with_children(element(tag, std::move(attributes)), cell, depth));
      }
      table.append(std::move(cells));
    }
    return table;
  }

  JsonValue write_code(cmark_node* node) {
    const std::string_view info = or_empty(cmark_node_get_fence_info(node));
    const std::string_view language = info.substr(0, info.find_first_of(" \t"));
    JsonValue block = element("pre", JsonValue::object({{"language", language}}));
    for (const auto& [run, colour] : highlighter_.highlight(literal_of(node), language)) {
      block.append(colour.empty() ? run : with_text(element("span", JsonValue::object({{"class", colour}})), run));
    }
    return block;
  }

  Highlighter highlighter_;
};

}  // namespace

JsonValue render_markdown(std::string_view markdown) {
  if (markdown.size() > max_markdown_bytes) fail("the text is longer than {}", human_bytes(max_markdown_bytes));
  if (valid_utf8_size(markdown) < markdown.size()) fail("the text is not UTF-8");
  const document::MarkdownTree root = document::parse_gfm(document::split_lines(with_line_feeds(markdown), 1), {},
                                                          {"table", "strikethrough", "autolink", "tasklist"});
  return TreeWriter().with_children(JsonValue::array(), root.get(), 0);
}

}  // namespace silt
