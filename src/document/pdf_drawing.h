// What a PDF page draws, from cairo's SVG: where its glyphs stand, and the extents of its lines and shapes.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace silt::document {

// In points, from the top left corner. What has a higher `order` is painted later.
struct Drawing {
  struct Glyph {
    double x = 0, y = 0;  // of its origin, on the baseline
    int order = 0;
  };
  struct Shape {
    double left = 0, top = 0, right = 0, bottom = 0;
    int order = 0;
  };

  std::vector<Glyph> glyphs;
  std::vector<Shape> shapes;  // a bounding box for each subpath
};

// Fails, naming `source`, for damaged SVG or past a limit on its size.
Drawing read_drawing(std::string_view svg, const std::string& source);

}  // namespace silt::document
