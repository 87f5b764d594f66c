// What the reader of every format produces: a document's blocks, in order and without markup.
#pragma once

#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "document/document.h"

namespace silt::document {

inline constexpr int max_nesting = 100;  // of lists, quotations and Markdown's inline markup

struct Line {
  std::string text;
  int number = 0;
};

// One of level 0 with no text ends every section.
struct Heading {
  Line line;
  int level = 0;
};

// Its lines may be hard-wrapped. One with no lines only keeps its neighbours apart.
struct Paragraph {
  std::vector<Line> lines;
};

struct Item {
  std::vector<Line> lines;
  std::string marker;  // "- " or "3. "; empty for a further paragraph or code of the item above
  int depth = 0;
  bool is_code = false;
};

struct Code {
  std::vector<Line> lines;
};

struct Table {
  struct Row {
    std::vector<std::string> cells;
    int line = 0;
  };

  std::vector<std::string> names;  // may be fewer than a row's cells, or empty strings
  int line = 0;
  std::vector<Row> rows;
};

// A row with a question, whose answer may be too long for one passage.
struct Answer {
  Passage passage;
};

using Block = std::variant<Heading, Paragraph, Item, Code, Table, Answer, Passage>;

struct Outline {
  std::string source;  // empty for typed text
  std::string_view unit = "line";
  std::vector<Block> blocks;
  std::vector<SkippedLine> skipped;

  std::string name() const;
  std::string place(int line) const;  // "notes.md, line 3", for messages

  // Reports each line of `content` that is not blank.
  void skip(int line, std::string_view content, std::string_view reason);

  void check_prose_size(size_t bytes) const;
};

// Numbered from `first`, in steps of `step`.
std::vector<Line> split_lines(std::string_view content, int first, int step = 1);

// The lines that are not blank, joined by spaces.
std::string on_one_line(const std::vector<Line>& lines);

}  // namespace silt::document
