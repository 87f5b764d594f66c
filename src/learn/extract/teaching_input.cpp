#include "learn/extract/teaching_input.h"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>
#include <optional>

#include "base/error.h"
#include "formats/json.h"
#include "text/characters.h"

namespace silt {
namespace {

enum RowField : size_t { text_field, subject_field, question_field, answer_field, field_count };
constexpr std::array<std::string_view, field_count> field_names = {"text", "subject", "question", "answer"};
using Fields = std::array<std::string, field_count>;

constexpr int last_header_line = 50;
constexpr std::string_view byte_order_mark = "\xEF\xBB\xBF";

std::optional<size_t> find_field(std::string_view name) {
  const auto* found = std::ranges::find(field_names, ascii_lower(trim(name)));
  return found == field_names.end() ? std::nullopt : std::optional<size_t>(found - field_names.begin());
}

std::string with_plain_line_ends(std::string_view content) {
  std::string result;
  for (size_t at = 0; at < content.size(); ++at) {
    if (content.substr(at, 2) == "\r\n") continue;
    result += content[at] == '\r' ? '\n' : content[at];
  }
  return result;
}

std::string decode(std::string_view name, std::string_view bytes) {
  while (bytes.starts_with(byte_order_mark)) bytes.remove_prefix(byte_order_mark.size());
  std::string content = with_plain_line_ends(bytes);
  const size_t valid = std::min(valid_utf8_size(content), content.find('\0'));
  if (valid < content.size()) {
    const auto line = 1 + std::count(content.begin(), content.begin() + valid, '\n');
    fail("{}, line {}: this is not UTF-8 text; save the file as UTF-8", name, line);
  }
  return content;
}

void add_text(TeachingInput& input, std::string_view prose, std::string_view place) {
  if (prose.size() > longest_teaching_text) {
    fail("{}: the text is longer than {}; split it up", place, human_bytes(longest_teaching_text));
  }
  if (!prose.empty()) input.texts.emplace_back(prose);
}

// A subject is found in its question by its bytes, so a no-break space or a wrapped cell must not differ from a space.
std::string single_spaced(std::string_view words) {
  std::string result;
  for (size_t at = 0; at < words.size();) {
    const Character character = character_at(words, at);
    if (!is_space(character.code)) {
      result += words.substr(at, character.size);
    } else if (!result.ends_with(' ')) {
      result += ' ';
    }
    at += character.size;
  }
  return result;
}

void add_row(TeachingInput& input, Fields fields, std::string_view place) {
  if (input.texts.size() + input.rows.size() == max_teaching_rows) {
    fail("{}: a file may hold {} rows; split it up", place, max_teaching_rows);
  }
  for (std::string& field : fields) field = with_plain_line_ends(trim(field));
  if (!fields[text_field].empty()) return add_text(input, fields[text_field], place);
  if (fields == Fields()) fail("{}: the row has no text, nor a subject, a question and an answer", place);
  for (size_t field = subject_field; field < field_count; ++field) {
    if (fields[field].empty()) fail("{}: the row has no {}", place, field_names[field]);
    if (fields[field].size() > longest_fact_field) {
      fail("{}: the {} is longer than {} bytes", place, field_names[field], longest_fact_field);
    }
  }
  input.rows.push_back(
      {single_spaced(fields[subject_field]), single_spaced(fields[question_field]), fields[answer_field]});
}

Fields json_fields(const nlohmann::json& row, std::string_view place) {
  std::array<const nlohmann::json*, field_count> values{};
  for (const auto& [key, value] : row.get_ref<const nlohmann::json::object_t&>()) {
    const std::optional<size_t> field = find_field(key);
    if (!field || value.is_null()) continue;
    if (values[*field]) fail("{}: the row gives its {} twice", place, field_names[*field]);
    values[*field] = &value;
  }
  Fields fields;
  for (size_t field = 0; field < field_count && trim(fields[text_field]).empty(); ++field) {
    const nlohmann::json* value = values[field];
    if (!value) continue;
    if (!value->is_string() && !value->is_number()) {
      fail("{}: the {} is a JSON {}; write it as a string", place, field_names[field], value->type_name());
    }
    fields[field] = value->is_string() ? value->get<std::string>() : value->dump();
  }
  return fields;
}

void read_json_lines(std::string_view name, std::string_view content, TeachingInput& input) {
  for (int number = 1; !content.empty(); ++number) {
    const std::string_view line = trim(take_line(content));
    if (line.empty()) continue;
    const std::string place = text("{}, line {}", name, number);
    if (!line.starts_with('{') || !line.ends_with('}')) {
      fail("{}: each line must hold one whole JSON object, but this one is: {}", place, printable(line));
    }
    add_row(input, json_fields(parse_json_object(line, place), place), place);
  }
}

// Records as in RFC 4180. A value that merely begins with a quoted phrase, as typed ones may, is taken as it stands.
class Records {
 public:
  Records(std::string_view content, char separator, int line) : rest_(content), separator_(separator), line_(line) {}

  bool done() const { return rest_.empty(); }
  int line() const { return line_; }

  // Nothing if a quote is never closed.
  std::optional<std::vector<std::string>> next() {
    std::vector<std::string> cells;
    for (bool more = true; more;) {
      skip_spaces(rest_);
      if (!take_cell(cells.emplace_back())) return {};
      more = rest_.starts_with(separator_);
      rest_.remove_prefix(rest_.empty() ? 0 : 1);
    }
    ++line_;
    while (!cells.empty() && trim(cells.back()).empty()) cells.pop_back();
    return cells;
  }

 private:
  static void skip_spaces(std::string_view& from) {
    from.remove_prefix(std::min(from.find_first_not_of(' '), from.size()));
  }

  bool take_cell(std::string& cell) {
    if (rest_.starts_with('"')) {
      size_t at = 1;
      while (at < rest_.size()) {
        const char next = rest_[at++];
        if (next == '"' && !rest_.substr(at).starts_with('"')) break;
        at += next == '"' ? 1 : 0;
        cell += next;
      }
      if (at == rest_.size() && std::count(rest_.begin(), rest_.end(), '"') % 2 == 1) return false;
      std::string_view after = rest_.substr(at);
      skip_spaces(after);
      const auto breaks = std::ranges::count(cell, '\n');
      if (after.empty() || after[0] == separator_ || after[0] == '\n') {
        line_ += breaks;
        rest_ = after;
        return true;
      }
      if (breaks > 0) return false;
    }
    const std::array<char, 2> ends = {separator_, '\n'};
    cell = rest_.substr(0, rest_.find_first_of(std::string_view(ends.data(), ends.size())));
    rest_.remove_prefix(cell.size());
    return true;
  }

  std::string_view rest_;
  char separator_;
  int line_;
};

struct Header {
  char separator;
  std::vector<std::optional<size_t>> columns;  // the field that each holds

  bool has(size_t field) const { return std::ranges::count(columns, field) > 0; }
  bool complete() const { return has(text_field) || (has(subject_field) && has(question_field) && has(answer_field)); }
};

Header to_header(char separator, const std::vector<std::string>& cells) {
  Header header{separator};
  for (const std::string& cell : cells) header.columns.push_back(find_field(cell));
  return header;
}

// A lone `text` column has no separator, so that its sentences may hold commas without quotes.
std::optional<Header> read_header(std::string_view line) {
  for (const char separator : {'\0', ',', ';', '\t', '|'}) {
    Header header = to_header(separator, Records(line, separator, 0).next().value_or(std::vector<std::string>()));
    if (header.complete()) return header;
  }
  return {};
}

void read_records(std::string_view name, const Header& header, Records records, TeachingInput& input) {
  while (!records.done()) {
    const int line = records.line();
    const std::optional<std::vector<std::string>> cells = records.next();
    if (cells && cells->empty()) continue;
    const std::string place = text("{}, line {}", name, line);
    if (!cells) fail("{}: a quote is opened and never closed", place);
    if (to_header(header.separator, *cells).columns == header.columns) continue;  // as in joined files
    if (cells->size() > header.columns.size()) {
      fail("{}: the row has {} values but the header has {}; put quotes around a value that holds '{}'", place,
           cells->size(), header.columns.size(), header.separator);
    }
    Fields fields;
    for (size_t column = 0; column < cells->size(); ++column) {
      if (header.columns[column]) fields[*header.columns[column]] = (*cells)[column];
    }
    add_row(input, std::move(fields), place);
  }
}

void read_table(std::string_view name, std::string_view content, TeachingInput& input) {
  for (int line = 1; line <= last_header_line && !content.empty(); ++line) {
    const std::optional<Header> header = read_header(take_line(content));
    if (!header) continue;
    for (size_t field = 0; field < field_count; ++field) {
      if (std::ranges::count(header->columns, field) > 1) {
        fail("{}, line {}: two columns are named {}", name, line, field_names[field]);
      }
    }
    return read_records(name, *header, Records(content, header->separator, line + 1), input);
  }
  fail("{}, line 1: there is no header; name a column text, or three columns subject, question and answer", name);
}

}  // namespace

TeachingInput parse_teaching_file(std::string_view name, std::string_view bytes) {
  const std::string ending = ascii_lower(Path(name).extension().string());
  const std::string shown = printable(name);
  const bool prose = ending == ".txt" || ending == ".md";
  if (!prose && ending != ".jsonl" && ending != ".csv" && ending != ".tsv") {
    fail("cannot teach from {}: its name must end in .txt, .md, .jsonl, .csv or .tsv", shown);
  }
  if (bytes.size() > largest_teaching_file) {
    fail("{} is larger than {}; split it up", shown, human_bytes(largest_teaching_file));
  }
  const std::string content = decode(shown, bytes);
  TeachingInput input;
  if (prose || trim(content).empty()) {
    add_text(input, trim(content), shown);
  } else if (ending == ".jsonl") {
    read_json_lines(shown, content, input);
  } else {
    read_table(shown, content, input);
  }
  if (input.texts.empty() && input.rows.empty()) fail("{} holds nothing to teach", shown);
  return input;
}

TeachingInput read_teaching_file(const Path& path) {
  return parse_teaching_file(path.string(), read_file(path, largest_teaching_file));
}

}  // namespace silt
