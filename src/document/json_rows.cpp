// Rows as JSON Lines or as a JSON list, and the facts that `silt facts --json` prints.
#include <algorithm>

#include "base/error.h"
#include "document/encoding.h"
#include "document/readers.h"
#include "document/rows.h"
#include "formats/json_value.h"
#include "text/characters.h"

namespace silt::document {
namespace {

using JsonKind = JsonValue::Kind;

constexpr size_t max_key_path_bytes = 100;  // deeper objects stay JSON

bool is_nested(const JsonValue& value) { return value.is(JsonKind::array) || value.is(JsonKind::object); }

// A number keeps the digits that it was written with.
std::string cell_text(const JsonValue& value) {
  if (value.is(JsonKind::string) || value.is_null()) return std::string(value.string());
  if (!value.is(JsonKind::array) || std::ranges::any_of(value.items(), is_nested)) return value.dump(true);
  std::string joined;
  for (const JsonValue& item : value.items()) joined += (joined.empty() ? "" : "; ") + cell_text(item);
  return joined;
}

struct FlatRow {
  std::vector<std::string> names, cells;

  void add(const JsonValue& object, const std::string& prefix) {
    for (const auto& [key, value] : object.members()) {
      if (value.is(JsonKind::object) && prefix.size() + key.size() < max_key_path_bytes) {
        add(value, prefix + key + ".");
      } else {
        names.push_back(prefix + key);
        cells.push_back(cell_text(value));
      }
    }
  }
};

// Beside a text, nothing else is looked at.
void check_kinds(const JsonValue& row, const std::string& place) {
  for (const std::string_view name : {"text", "subject", "question", "answer"}) {
    for (const auto& [key, value] : row.members()) {
      if (!is_named(key, name)) continue;
      if (is_nested(value) || value.is(JsonKind::boolean)) {
        fail("{}: the {} is a JSON {}; write it as a string", place, name, JsonValue::name_of(value.kind()));
      }
      if (name == "text" && !trim(cell_text(value)).empty()) return;
    }
  }
}

void add_json_row(const JsonValue& row, int line, RowReader& rows, const Outline& outline) {
  std::vector<std::string> keys;
  for (const JsonValue::Member& member : row.members()) keys.push_back(member.key);
  if (has_teaching_columns(keys)) check_kinds(row, outline.place(line));
  FlatRow flat;
  flat.add(row, "");
  if (std::ranges::all_of(flat.cells, [](const std::string& cell) { return trim(cell).empty(); })) {
    fail("{}: the row has no text, nor any other value", outline.place(line));
  }
  rows.set_columns(std::move(flat.names), line);
  rows.add(std::move(flat.cells), line);
}

Passage read_fact(const JsonValue& fact, int number, const Outline& outline) {
  const auto field = [&](std::string_view name) {
    const JsonValue& value = fact[name];
    if (is_nested(value)) fail("{}: the {} is no string", outline.place(number), name);
    std::string words = cell_text(value);
    if (words.size() > max_field_bytes) {
      fail("{}: the {} is longer than {} bytes", outline.place(number), name, max_field_bytes);
    }
    return words;
  };
  Passage passage{
      .heading = field("heading"), .before = field("before"), .question = field("question"), .line = number};
  if (!passage.question.empty()) {
    passage.subject = field("subject");
    passage.text = field("answer");
  }
  if (passage.text.empty()) passage.text = field("text");
  if (trim(passage.text).empty()) fail("{}: it has no text", outline.place(number));
  return passage;
}

}  // namespace

void read_json_lines(std::string_view content, Outline& outline) {
  RowReader rows(outline);
  for (int number = 1; !content.empty(); ++number) {
    const std::string_view line = trim(take_line(content));
    if (line.empty()) continue;
    const std::string place = outline.place(number);
    if (!line.starts_with('{') || !line.ends_with('}')) {
      fail("{}: each line must hold one whole JSON object, but this one is: {}", place, printable(line));
    }
    add_json_row(JsonValue::parse(line, place), number, rows, outline);
  }
}

void read_json(std::string_view content, Outline& outline) {
  if (trim(content).empty()) return;
  const JsonValue value = JsonValue::parse(content, outline.name());
  const bool has_facts = value["facts"].is(JsonKind::array);
  const std::vector<JsonValue>& entries = (has_facts ? value["facts"] : value).items();
  const auto is_object = [](const JsonValue& entry) { return entry.is(JsonKind::object); };
  if ((!has_facts && !value.is(JsonKind::array)) || !std::ranges::all_of(entries, is_object)) {
    outline.skipped.push_back({outline.source, 0, {}, "it holds neither {\"facts\": [...]} nor a list of objects"});
    return;
  }
  outline.unit = has_facts ? "fact" : "row";
  RowReader rows(outline);
  for (int number = 1; number <= std::ssize(entries); ++number) {
    if (has_facts) {
      outline.blocks.emplace_back(read_fact(entries[number - 1], number, outline));
    } else {
      add_json_row(entries[number - 1], number, rows, outline);
    }
  }
}

}  // namespace silt::document
