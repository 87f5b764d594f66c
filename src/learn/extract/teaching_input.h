// Reads a file to teach from: prose (.txt, .md) or rows (.jsonl, .csv, .tsv), as people save them.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/file.h"

namespace silt {

inline constexpr size_t largest_teaching_file = 16'000'000;  // bytes
inline constexpr size_t longest_teaching_text = 1'000'000;   // bytes of a prose file or of a row's `text`
inline constexpr size_t longest_fact_field = 2'000;          // bytes of a subject, a question or an answer
inline constexpr size_t max_teaching_rows = 100'000;

struct FactRow {
  std::string subject;
  std::string question;
  std::string answer;

  bool operator==(const FactRow&) const = default;
};

// Never empty. Every string is UTF-8 with \n for line ends, and has no white space at either end.
struct TeachingInput {
  std::vector<std::string> texts;  // a prose file is one, and so is each row with a `text`
  std::vector<FactRow> rows;

  bool operator==(const TeachingInput&) const = default;
};

// The ending of `name` gives the kind of file. An error names the file, the line and the cause.
TeachingInput parse_teaching_file(std::string_view name, std::string_view bytes);
TeachingInput read_teaching_file(const Path& path);

}  // namespace silt
