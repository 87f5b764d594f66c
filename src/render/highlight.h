// Syntax highlighting with the rules of Pygments' lexers, which scripts/export_lexers.py builds into the program.
#pragma once

#include <chrono>
#include <string_view>
#include <vector>

namespace silt {

struct CodeRun {
  std::string_view text;
  std::string_view colour;  // such as "keyword" or "string"; empty for plain text
};

// For the code of one text, on one thread. Some rules take quadratic time, so what is left when this has used up its
// processor time stays plain.
class Highlighter {
 public:
  static constexpr std::chrono::milliseconds max_time{1000};

  Highlighter();

  // The runs are all of `code`, which must be UTF-8. In a language that is not known it is one plain run.
  std::vector<CodeRun> highlight(std::string_view code, std::string_view language) const;

 private:
  std::chrono::nanoseconds deadline_;
};

}  // namespace silt
