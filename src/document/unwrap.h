// Tells the line breaks of hard wrapping from those that the writer chose.
#pragma once

#include <string>
#include <vector>

#include "document/outline.h"

namespace silt::document {

// Lines that were one before they were wrapped.
struct Run {
  struct Start {
    size_t offset;
    int line;
  };

  std::string text;
  std::vector<Start> starts;  // of each line; never none

  int line_at(size_t offset) const;
};

// Joins a line that is known to continue `words`.
void append_wrapped(std::string& words, std::string_view line);

// Normalised and trimmed. Blank lines are dropped.
std::vector<Run> unwrap(const std::vector<Line>& lines);

}  // namespace silt::document
