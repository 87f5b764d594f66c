// Reads what a user gives to be taught, typed text or files, as passages. docs/documents.md has the rules.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/file.h"

namespace silt {

inline constexpr size_t max_passage_bytes = 400;      // about 100 tokens; longer text is split
inline constexpr size_t max_field_bytes = 2'000;      // a subject, a question, an answer, or a fact that is read back
inline constexpr size_t max_prose_bytes = 1'000'000;  // typed text, a row's `text`, or the text of one document
inline constexpr size_t max_text_file_bytes = 16'000'000;
inline constexpr size_t max_binary_file_bytes = 200'000'000;  // PDF and docx, which hold pictures too
inline constexpr size_t max_file_rows = 100'000;
inline constexpr size_t max_file_cells = 2'000'000;
inline constexpr size_t max_document_entries = 200'000;  // passages, and also skipped lines, of one call

// The unit that is taught, recited and forgotten. Every string but `source` is UTF-8 with \n for line ends.
struct Passage {
  std::string text;               // as the model will recite it, character for character; never empty
  std::string heading;            // the nearest heading above it, or empty
  std::string before;             // the sentence before it in its paragraph, or empty
  std::string subject, question;  // only for a row with those columns; `text` is then its answer
  std::string source;             // the file's absolute path, or empty for typed text
  int line = 0;                   // where it starts, from 1; for PDF the page, for docx the paragraph

  bool operator==(const Passage&) const = default;
};

struct SkippedLine {
  std::string source;
  int line = 0;  // 0 for a whole file
  std::string text, reason;

  bool operator==(const SkippedLine&) const = default;
};

struct Document {
  std::vector<Passage> passages;
  std::vector<SkippedLine> skipped;
  std::vector<std::string> sources;  // the files that were read, each once, with links resolved
};

// Literally: no character is markup. Blank text gives an empty document.
Document read_typed_text(std::string_view text);

// Files, and folders recursively in the byte order of their names. Fails, naming the file, the line and the cause, if
// a file is damaged or over a limit, and if all of them are empty.
Document read_documents(std::span<const Path> paths);

// The content of one file, whose kind is given by the ending of `source`.
Document parse_document(const std::string& source, std::string_view bytes);

// Whether a TEXT argument is really a file's name: a path that exists, or one word with a document's ending.
bool names_document(std::string_view argument);

}  // namespace silt
