#include "document/document.h"

#include <algorithm>
#include <array>
#include <set>

#include "base/error.h"
#include "document/encoding.h"
#include "document/passages.h"
#include "document/readers.h"
#include "document/script.h"
#include "text/characters.h"

namespace silt {
namespace {

namespace fs = std::filesystem;
using document::Outline;

constexpr size_t max_folder_entries = 100'000;

struct DocumentFormat {
  std::string_view ending;
  void (*read)(std::string_view, Outline&);
  bool is_binary = false;

  size_t max_bytes() const { return is_binary ? max_binary_file_bytes : max_text_file_bytes; }
};

constexpr auto document_formats = std::to_array<DocumentFormat>({
    {".txt", document::read_plain_text},
    {".md", document::read_markdown},
    {".markdown", document::read_markdown},
    {".pdf", document::read_pdf, true},
    {".docx", document::read_docx, true},
    {".html", document::read_html},
    {".htm", document::read_html},
    {".csv", document::read_csv},
    {".tsv", document::read_csv},
    {".jsonl", document::read_json_lines},
    {".json", document::read_json},
});

std::string ending_of(const Path& path) { return ascii_lower(path.extension().string()); }

const DocumentFormat* find_format(const Path& path) {
  const auto* found = std::ranges::find(document_formats, ending_of(path), &DocumentFormat::ending);
  return found == document_formats.end() ? nullptr : found;
}

std::string shown(const Path& path) { return Outline{path.string()}.name(); }

const DocumentFormat& format_of(const Path& path) {
  if (const DocumentFormat* format = find_format(path)) return *format;
  std::string endings;
  for (const DocumentFormat& format : document_formats) {
    endings.append(endings.empty() ? "" : &format == &document_formats.back() ? " or " : ", ").append(format.ending);
  }
  fail("cannot teach from {}: its name must end in {}", shown(path), endings);
}

Document parse_as(const DocumentFormat& format, const std::string& source, std::string_view bytes) {
  Outline outline{source};
  if (bytes.size() > format.max_bytes()) {
    fail("{} is larger than {}; split it up", outline.name(), human_bytes(static_cast<double>(format.max_bytes())));
  }
  format.read(format.is_binary ? bytes : document::decode_text(bytes, outline), outline);
  Document result = document::make_passages(std::move(outline));
  if (result.passages.empty() && result.skipped.empty()) result.skipped.push_back({source, 0, {}, "it has no text"});
  result.sources = {source};
  return result;
}

class Collector {
 public:
  void add(const Path& path) {
    std::error_code error;
    const Path real = fs::weakly_canonical(fs::absolute(path, error), error);
    if (fs::is_directory(path, error)) return add_folder(real);
    if (!fs::exists(path, error)) fail("cannot open {}: there is no such file or folder", shown(path));
    add_file(path, real.empty() ? fs::absolute(path) : real);
  }

  Document result;

 private:
  void skip(const Path& path, std::string reason) {
    result.skipped.push_back({path.string(), 0, {}, std::move(reason)});
  }

  void add_file(const Path& path, const Path& real) {
    const DocumentFormat& format = format_of(path);
    if (!seen_.insert(real).second) return;
    Document part = parse_as(format, real.string(), read_file(path, format.max_bytes()));
    std::ranges::move(part.passages, std::back_inserter(result.passages));
    std::ranges::move(part.skipped, std::back_inserter(result.skipped));
    result.sources.push_back(real.string());
    if (std::max(result.passages.size(), result.skipped.size()) > max_document_entries) {
      fail("with {}, there are more than {} passages or skipped lines; teach fewer files at once", shown(real),
           max_document_entries);
    }
  }

  std::vector<Path> list(const Path& folder) {
    std::vector<Path> paths;
    std::error_code error;
    for (fs::directory_iterator entry(folder, error), end; !error && entry != end; entry.increment(error)) {
      if (++entries_ > max_folder_entries) {
        fail("with {}, there are more than {} files; teach fewer at once", shown(folder), max_folder_entries);
      }
      paths.push_back(entry->path());
    }
    if (error) fail("cannot read the folder {}: {}", shown(folder), error.message());
    std::ranges::sort(paths);
    return paths;
  }

  // A link is not followed, since it may lead to what the user never meant to teach.
  void add_folder(const Path& folder) {
    if (!seen_.insert(folder).second) return;
    for (const Path& path : list(folder)) {
      const std::string name = path.filename().string();
      std::error_code error;
      const fs::file_status status = fs::symlink_status(path, error);
      if (name.starts_with('.') || name.starts_with("~$")) {
        skip(path, "it is hidden");
      } else if (fs::is_symlink(status)) {
        skip(path, "it is a link; name it to teach it");
      } else if (fs::is_directory(status)) {
        add_folder(path);
      } else if (!fs::is_regular_file(status) || !find_format(path)) {
        skip(path, "it is no kind of file that can be taught");
      } else {
        add_file(path, path);
      }
    }
  }

  std::set<Path> seen_;
  size_t entries_ = 0;
};

}  // namespace

Document read_typed_text(std::string_view text) {
  Outline outline;
  outline.check_prose_size(text.size());
  document::read_plain_text(document::decode_text(text, outline), outline);
  return document::make_passages(std::move(outline));
}

Document parse_document(const std::string& source, std::string_view bytes) {
  return parse_as(format_of(source), source, bytes);
}

Document read_documents(std::span<const Path> paths) {
  Collector collector;
  for (const Path& path : paths) collector.add(path);
  Document& result = collector.result;
  const auto is_whole_file = [](const SkippedLine& skipped) { return skipped.line == 0; };
  if (paths.empty() || !result.passages.empty() || !std::ranges::all_of(result.skipped, is_whole_file)) {
    return std::move(result);
  }
  if (result.skipped.size() == 1) {
    fail("{} holds nothing to teach: {}", shown(result.skipped[0].source), result.skipped[0].reason);
  }
  fail("{} {} nothing to teach", shown(paths[0]), paths.size() == 1 ? "holds" : "and the others hold");
}

bool names_document(std::string_view argument) {
  constexpr auto other_endings = std::to_array<std::string_view>(
      {".doc", ".odt", ".rtf", ".xlsx", ".xls", ".ods", ".pptx", ".ppt", ".odp", ".epub", ".rst", ".pages"});
  if (argument.empty() || argument.find('\0') != argument.npos) return false;
  std::error_code error;
  if (fs::exists(Path(argument), error)) return true;
  const auto parts_words = [](char32_t code) { return is_space(code) || document::is_one_of(code, U"，。、：；"); };
  if (std::ranges::any_of(document::to_codes(argument), parts_words)) return false;
  return find_format(argument) || std::ranges::count(other_endings, ending_of(argument)) > 0;
}

}  // namespace silt
