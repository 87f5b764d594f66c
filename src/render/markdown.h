// A reply's Markdown as a tree of elements, which a page can build without parsing any HTML.
#pragma once

#include "formats/json_value.h"

namespace silt {

inline constexpr size_t max_markdown_bytes = 250'000;

// A list of nodes in JsonML: each is a text, or [tag, attributes, children...]. HTML in the Markdown stays text, a
// picture becomes a link, and a link is kept only if it is for the web or for mail. Fails past the limits.
JsonValue render_markdown(std::string_view markdown);

}  // namespace silt
