// The headings above a place in a document, and which of them no passage has carried.
#pragma once

#include <string>
#include <vector>

#include "document/outline.h"

namespace silt::document {

class Sections {
 public:
  explicit Sections(const std::vector<Block>& blocks);

  // Closes the sections at its level or deeper, and returns those of their headings that no passage carried.
  std::vector<Line> open(const Heading& heading);

  // These count as carrying what they return. Both are empty above the first heading.
  std::string nearest();

  // The nearest heading if `limit` bytes hold it, behind as many outer ones as half of that holds: "Anna, Contact".
  // A title is left out once text of its own has carried it.
  std::string path(size_t limit);

 private:
  struct Section {
    Heading heading;
    bool carried = false;
    bool has_text = false;
  };

  std::vector<Section> open_;
  int title_level_ = 0;  // of the heading that stands alone above all others, if one does
};

}  // namespace silt::document
