#include "document/packing.h"

#include <algorithm>
#include <utility>

#include "document/encoding.h"
#include "document/script.h"
#include "document/segmentation.h"
#include "document/unwrap.h"
#include "text/characters.h"

namespace silt::document {
namespace {

// Greedy: parts join the current text until one does not fit.
class Packer {
 public:
  Packer(std::string lead, std::string separator, const PieceSink& sink, std::string tail = {})
      : lead_(std::move(lead)), separator_(std::move(separator)), tail_(std::move(tail)), sink_(sink) {}

  size_t room() const { return max_passage_bytes - lead_.size() - tail_.size(); }

  void add(std::string_view part, int line) {
    if (!body_.empty() && body_.size() + separator_.size() + part.size() > room()) flush();
    if (body_.empty()) line_ = line;
    body_.append(body_.empty() ? "" : separator_).append(part);
    last_ = part;
  }

  void flush() {
    if (body_.empty()) return;
    sink_({lead_ + std::exchange(body_, {}) + tail_, std::exchange(before_, last_), line_});
  }

 private:
  std::string lead_, separator_, tail_;
  const PieceSink& sink_;
  std::string body_, last_, before_;
  int line_ = 0;
};

void pack_prose(const std::string& lead, std::string_view prose, int line, const PieceSink& sink) {
  std::string before;
  for (const std::string_view sentence : find_sentences(prose)) {
    pack_sentence(lead, {std::string(sentence), before, line}, sink);
    before = split_at_clauses(sentence, max_passage_bytes).back();
  }
}

std::string fence_for(const std::vector<Line>& lines) {
  const auto has_fence = [](const Line& line) { return line.text.find("```") != std::string::npos; };
  return std::ranges::any_of(lines, has_fence) ? "~~~~" : "```";
}

std::string item_text(const Item& item, const std::string& indent) {
  std::string result;
  if (item.is_code) {
    const std::string fence = indent + fence_for(item.lines);
    result = fence;
    for (const Line& line : item.lines) result += "\n" + indent + line.text;
    return result + "\n" + fence;
  }
  for (const Run& run : unwrap(item.lines)) {
    result.append(result.empty() ? indent + item.marker : "\n" + indent + "  ").append(run.text);
  }
  return result;
}

// An item with those under it, or a beginning of that which is longer than any passage.
std::string branch_text(std::span<const Item> branch) {
  std::string result;
  for (const Item& item : branch) {
    if (result.size() > max_passage_bytes) break;
    result += (result.empty() ? "" : "\n") + item_text(item, std::string(2 * (item.depth - branch[0].depth), ' '));
  }
  return result;
}

// An item that is too long with its children becomes their lead, if it is short itself.
void pack_long_branch(const std::string& lead, std::span<const Item> branch, const PieceSink& sink) {
  const Item& item = branch[0];
  const std::string own = item_text(item, "");
  if (branch.size() > 1 && lead.size() + own.size() < max_lead_bytes) {
    return pack_list(lead + own + "\n", branch.subspan(1), sink);
  }
  if (item.is_code) {
    pack_code(lead, item.lines, sink);
  } else {
    const bool numbered = has_letter_or_digit(item.marker);
    for (const Run& run : unwrap(item.lines)) {
      const bool open_task = run.text.starts_with("[ ] ");
      const std::string marks = (numbered || !lead.empty() ? item.marker : "") + (open_task ? "[ ] " : "");
      pack_prose(lead + marks, std::string_view(run.text).substr(open_task ? 4 : 0), run.line_at(0), sink);
    }
  }
  pack_list(lead, branch.subspan(1), sink);
}

}  // namespace

void pack_sentence(const std::string& lead, Piece sentence, const PieceSink& sink) {
  for (const std::string_view part : split_at_clauses(sentence.text, max_passage_bytes - lead.size())) {
    sink({lead + std::string(part), std::exchange(sentence.before, part), sentence.line});
  }
}

void pack_list(const std::string& lead, std::span<const Item> items, const PieceSink& sink) {
  Packer packer(lead, "\n", sink);
  while (!items.empty()) {
    size_t size = 1;
    while (size < items.size() && items[size].depth > items[0].depth) ++size;
    const std::string branch = branch_text(items.first(size));
    if (branch.size() <= packer.room()) {
      packer.add(branch, items[0].lines[0].number);
    } else {
      packer.flush();
      pack_long_branch(lead, items.first(size), sink);
    }
    items = items.subspan(size);
  }
  packer.flush();
}

void pack_code(const std::string& lead, const std::vector<Line>& lines, const PieceSink& sink) {
  const std::string fence = fence_for(lines);
  Packer packer(lead + fence + "\n", "\n", sink, "\n" + fence);
  for (const Line& line : lines) {
    if (line.text.size() <= packer.room()) {
      packer.add(line.text, line.number);
      continue;
    }
    for (const std::string_view part : split_at_clauses(line.text, packer.room())) {
      packer.flush();
      packer.add(part, line.number);
    }
  }
  packer.flush();
}

void pack_record(const std::string& lead, const std::vector<std::string>& names, const Table::Row& row,
                 const PieceSink& sink) {
  struct Field {
    std::string label, value;
  };
  std::vector<Field> fields;
  for (size_t column = 0; column < row.cells.size(); ++column) {
    std::string value = collapse_spaces(normalise(row.cells[column]));
    const std::string name = column < names.size() ? names[column] : "";
    const std::string_view colon = name.empty() ? "" : ends_with_colon(name) ? " " : ": ";
    if (!value.empty()) fields.push_back({name + std::string(colon), std::move(value)});
  }
  if (fields.empty()) return;
  const std::string key = lead + fields[0].label + fields[0].value + ", ";
  const bool keyed = fields.size() > 1 && key.size() <= max_lead_bytes;
  Packer packer(keyed ? key : lead, ", ", sink);
  for (const auto& [label, value] : std::span(fields).subspan(keyed ? 1 : 0)) {
    if (label.size() + value.size() <= packer.room()) {
      packer.add(label + value, row.line);
    } else {
      packer.flush();
      pack_prose((keyed ? key : lead) + label, value, row.line, sink);
    }
  }
  packer.flush();
}

}  // namespace silt::document
