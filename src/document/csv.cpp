// Tables as spreadsheets save them: any usual separator, with titles above the header.
#include <algorithm>
#include <array>
#include <map>
#include <optional>

#include "base/error.h"
#include "document/encoding.h"
#include "document/readers.h"
#include "document/rows.h"
#include "document/script.h"
#include "text/characters.h"

namespace silt::document {
namespace {

using Cells = std::vector<std::string>;

constexpr size_t max_sampled_records = 50;  // in which the header is sought
constexpr size_t max_columns = 2'000;
constexpr char no_separator = '\0';  // for a lone column, whose sentences may hold commas without quotes

// Records as in RFC 4180. A value that merely begins with a quoted phrase, as typed ones may, is taken as it stands.
class Records {
 public:
  Records(std::string_view content, char separator) : rest_(content), separator_(separator) {}

  bool done() const { return rest_.empty(); }
  int line() const { return line_; }
  char separator() const { return separator_; }
  std::string_view rest() const { return rest_; }

  // Without empty cells at its end, and cut short past max_columns. Nothing if a quote is never closed.
  std::optional<Cells> next() {
    Cells cells;
    size_t column = 0;
    for (bool more = true; more; ++column) {
      skip_spaces(rest_);
      std::string cell;
      if (!take_cell(cell)) return {};
      if (!trim(cell).empty()) {
        cells.resize(std::min(column, max_columns));
        cells.emplace_back(trim(cell));
      }
      more = rest_.starts_with(separator_);
      rest_.remove_prefix(rest_.empty() ? 0 : 1);
    }
    ++line_;
    return cells;
  }

 private:
  static void skip_spaces(std::string_view& from) {
    from.remove_prefix(std::min(from.find_first_not_of(' '), from.size()));
  }

  bool take_cell(std::string& cell) {
    if (rest_.starts_with('"')) {
      size_t at = 1;
      for (bool closed = false; !closed;) {
        const size_t quote = rest_.find('"', at);
        if (quote == rest_.npos) return false;
        closed = !rest_.substr(quote + 1).starts_with('"');
        cell += rest_.substr(at, quote - at + (closed ? 0 : 1));
        at = quote + (closed ? 1 : 2);
      }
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
  int line_ = 1;
};

struct Sampled {
  Cells cells;
  Records start;  // about to read it
  bool before_blank = false;

  size_t filled() const { return cells.size() - std::ranges::count(cells, ""); }
};

std::vector<Sampled> sample_records(Records records) {
  std::vector<Sampled> sample;
  while (!records.done() && sample.size() < max_sampled_records) {
    const Records start = records;
    std::optional<Cells> cells = records.next();
    if (!cells) break;
    if (cells->empty() && !sample.empty()) sample.back().before_blank = true;
    const bool names_separator = sample.empty() && start.rest().starts_with("sep=");  // as Excel writes
    if (!cells->empty() && !names_separator) sample.push_back({std::move(*cells), start});
  }
  return sample;
}

bool has_column(const Cells& cells, std::string_view name) {
  return std::ranges::any_of(cells, [&](const std::string& cell) { return is_named(cell, name); });
}

struct HeaderGuess {
  Records start;
  std::array<size_t, 3> score;  // compared in order: known names, rows of its width, its width
};

// Above the header stand only titles: rows that are much narrower than the usual one, or set off by a blank line.
std::optional<HeaderGuess> guess_header(std::string_view content, char separator) {
  const std::vector<Sampled> sample = sample_records({content, separator});
  std::map<size_t, size_t> counts;
  for (const Sampled& record : sample) ++counts[record.cells.size()];
  size_t usual = 1;
  for (const auto [width, count] : counts) usual = usual == 1 || count >= counts[usual] ? width : usual;
  for (const Sampled& record : sample) {
    if (has_column(record.cells, "question") && has_column(record.cells, "answer")) return {{record.start, {2}}};
  }
  for (const Sampled& record : sample) {
    const size_t width = record.cells.size();
    const bool is_text = has_column(record.cells, "text");
    if (separator == no_separator && is_text) return {{record.start, {1, sample.size()}}};
    const bool title = width < usual && (record.filled() == 1 || 2 * width <= usual || record.before_blank);
    if (separator == no_separator || width == 1 || title) continue;
    const auto fits = [&](const Sampled& row) { return row.cells.size() > 1 && row.cells.size() <= width; };
    const size_t fitting = std::ranges::count_if(sample, fits);
    const bool is_table = &record == sample.data() || is_text || 2 * counts[width] > sample.size() || fitting > 2;
    if (is_table) return {{record.start, {is_text ? 1U : 0U, fitting, width}}};
    break;
  }
  return {};
}

Records find_header(std::string_view content) {
  std::optional<HeaderGuess> best;
  for (const char separator : {no_separator, '\t', ';', ',', '|'}) {
    const std::optional<HeaderGuess> guess = guess_header(content, separator);
    if (guess && (!best || guess->score > best->score)) best = guess;
  }
  if (best) return best->start;
  const std::vector<Sampled> sample = sample_records({content, no_separator});
  return sample.empty() ? Records(content, no_separator) : sample[0].start;
}

// A number other than a year, a mail address or a sentence, none of which names a column.
bool is_value(const std::string& cell) {
  const bool year = cell.size() == 4 && cell >= "1900" && cell <= "2100";
  const bool number = cell.size() >= 3 && cell.find_first_not_of("0123456789 +") == cell.npos && !year;
  const bool address = cell.find('@') != cell.npos && cell.find(' ') == cell.npos && cell.find('.') != cell.npos;
  return number || address || (cell.ends_with('.') && count_words(cell) > 3);
}

Cells next_record(Records& records, const Outline& outline) {
  const int line = records.line();
  std::optional<Cells> cells = records.next();
  if (!cells) fail("{}: a quote is opened and never closed", outline.place(line));
  if (cells->size() > max_columns) fail("{}: a table may have {} columns", outline.place(line), max_columns);
  return std::move(*cells);
}

}  // namespace

void read_csv(std::string_view content, Outline& outline) {
  const std::string normal = normalise(content);
  Records records = find_header(normal);
  std::string_view above = std::string_view(normal).substr(0, normal.size() - records.rest().size());
  for (int line = 1; !above.empty(); ++line) {
    const std::string_view title = take_line(above);
    if (has_letter_or_digit(title)) outline.skip(line, title, "it stands above the header");
  }
  const int header_line = records.line();
  const Cells names = next_record(records, outline);
  if (const auto value = std::ranges::find_if(names, is_value); value != names.end() && !has_teaching_columns(names)) {
    fail("{}: there is no header, since \"{}\" is a value; name the columns in the first row, or the only one text",
         outline.place(header_line), printable(*value));
  }
  RowReader rows(outline);
  rows.set_columns(names, header_line);
  const auto same_name = [](const std::string& a, const std::string& b) { return ascii_lower(a) == ascii_lower(b); };
  while (!records.done()) {
    const int line = records.line();
    Cells cells = next_record(records, outline);
    if (cells.empty() || std::ranges::equal(cells, names, same_name)) continue;  // as in joined files
    if (cells.size() == 1 && !has_letter_or_digit(cells[0])) {
      outline.skip(line, cells[0], "it has no words");
      continue;
    }
    if (cells.size() > names.size()) {
      fail("{}: the row has {} values but the header has {}; put quotes around a value that holds '{}'",
           outline.place(line), cells.size(), names.size(), records.separator());
    }
    rows.add(std::move(cells), line);
  }
}

}  // namespace silt::document
