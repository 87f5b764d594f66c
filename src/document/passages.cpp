#include "document/passages.h"

#include <algorithm>
#include <map>
#include <optional>
#include <utility>

#include "base/error.h"
#include "document/encoding.h"
#include "document/packing.h"
#include "document/script.h"
#include "document/sections.h"
#include "document/segmentation.h"
#include "document/unwrap.h"
#include "text/characters.h"

namespace silt::document {
namespace {

constexpr size_t few_words = 3;
constexpr size_t sentence_words = 8;  // from here on, a line is a sentence even with no stop
constexpr size_t max_path_bytes = 120;

// Whether it means little without its heading.
bool is_fragment(const Piece& sentence) {
  const size_t words = count_words(sentence.text);
  if (!ends_with_stop(sentence.text)) return words < sentence_words || is_labelled(sentence.text);
  return is_labelled(sentence.text) || (words <= few_words && sentence.before.empty());
}

bool is_numbered(const Item& item) { return has_letter_or_digit(item.marker); }

bool stands_alone(const Item& item) {
  if (item.is_code || item.depth > 0 || is_numbered(item)) return false;
  const std::string words = on_one_line(item.lines);
  const char32_t first = first_code(without_opening_marks(words));
  if (words.starts_with('[') || is_lower(first)) return false;
  if (ends_with_stop(words)) return count_words(words) >= few_words;
  return is_upper(first) && count_words(words) > few_words + 1 && !is_labelled(words);
}

std::string with_colon(std::string words) {
  if (words.empty() || ends_with_colon(words) || ends_with_stop(words)) return words;
  return words + (is_unspaced(last_code(words)) ? "：" : ":");
}

std::string label_of(std::string_view labelled) {
  return std::string(labelled.substr(0, std::min(labelled.find(':'), labelled.find("："))));
}

std::vector<Piece> sentences_of(const std::vector<Line>& lines) {
  std::vector<Piece> sentences;
  std::string before;
  for (const Run& run : unwrap(lines)) {
    for (const std::string_view sentence : find_sentences(run.text)) {
      sentences.push_back({std::string(sentence), before, run.line_at(sentence.data() - run.text.data())});
      before = split_at_clauses(sentence, max_passage_bytes).back();
    }
  }
  return sentences;
}

// Normalises what will not be unwrapped, and drops blocks that hold nothing.
void tidy(std::vector<Block>& blocks) {
  const auto is_blank = [](const Line& line) { return trim(line.text).empty(); };
  const auto tidy_lines = [&](std::vector<Line>& lines) {
    for (Line& line : lines) {
      line.text = normalise(line.text);
      line.text.erase(line.text.find_last_not_of(" \t") + 1);
    }
    while (!lines.empty() && is_blank(lines.back())) lines.pop_back();
    lines.erase(lines.begin(), std::ranges::find_if_not(lines, is_blank));
    return lines.empty();
  };
  std::vector<Block> kept;
  for (Block& block : blocks) {
    if (auto* item = std::get_if<Item>(&block); item && tidy_lines(item->lines)) continue;
    if (auto* code = std::get_if<Code>(&block); code && tidy_lines(code->lines)) continue;
    if (auto* paragraph = std::get_if<Paragraph>(&block)) tidy_lines(paragraph->lines);
    if (auto* heading = std::get_if<Heading>(&block)) {
      heading->line.text = collapse_spaces(normalise(heading->line.text));
      const bool is_prose = heading->line.text.size() > max_passage_bytes;
      if (is_prose) block = Paragraph{{heading->line}};
    }
    kept.push_back(std::move(block));
  }
  blocks = std::move(kept);
}

class PassageMaker {
 public:
  explicit PassageMaker(Outline& outline) : outline_(outline), sections_(outline.blocks) {
    for (const Block& block : outline.blocks) {
      if (const auto* table = std::get_if<Table>(&block)) ++tables_with_names_[table->names];
      const auto* paragraph = std::get_if<Paragraph>(&block);
      if (paragraph && paragraph->lines.size() > 1 && is_labelled(paragraph->lines[0].text)) {
        ++paragraphs_with_label_[label_of(trim(paragraph->lines[0].text))];
      }
    }
  }

  Document make() {
    for (; at_ < outline_.blocks.size(); ++at_) std::visit([&](auto& block) { add(block); }, outline_.blocks[at_]);
    add(Heading{});
    std::ranges::stable_sort(outline_.skipped, {}, &SkippedLine::line);
    return {std::move(passages_), std::move(outline_.skipped)};
  }

 private:
  template <class Kind>
  Kind* next() const {
    return at_ + 1 < outline_.blocks.size() ? std::get_if<Kind>(&outline_.blocks[at_ + 1]) : nullptr;
  }

  void add(Passage passage) {
    if (passages_.size() == max_document_entries) {
      fail("{} holds more than {} passages; split it up", outline_.name(), max_document_entries);
    }
    passage.source = outline_.source;
    passages_.push_back(std::move(passage));
  }

  void emit(Piece piece) {
    if (opening_) piece = {std::move(piece.text), std::move(opening_->before), opening_->line};
    opening_.reset();
    add(Passage{.text = std::move(piece.text),
                .heading = sections_.nearest(),
                .before = std::move(piece.before),
                .line = piece.line});
  }

  std::string heading_lead(std::string_view separator) {
    const std::string path = with_colon(sections_.path(max_path_bytes));
    return path.empty() || (separator == " " && path.ends_with("：")) ? path : path + std::string(separator);
  }

  // The waiting lead-in, behind the heading if it is too short to mean anything alone. With none, the heading.
  std::string take_lead() {
    if (!lead_in_) return heading_lead("\n");
    opening_ = std::exchange(lead_in_, {});
    const std::string lead = opening_->text + "\n";
    const std::string headed = count_words(lead) <= few_words ? heading_lead(" ") + lead : lead;
    return headed.size() <= max_lead_bytes ? headed : lead;
  }

  // A heading that is a statement is taught too.
  void add(const Heading& heading) {
    for (const Line& unused : sections_.open(heading)) {
      outline_.skip(unused.number, unused.text, "a heading with no text of its own");
    }
    const Line& line = heading.line;
    const auto* following = next<Heading>();
    const bool childless = at_ + 1 >= outline_.blocks.size() || (following && following->level <= heading.level);
    const bool statement = is_one_of(last_code(line.text), U".。") && count_words(line.text) >= few_words;
    if (statement || (childless && (count_words(line.text) >= few_words || is_labelled(line.text)))) {
      emit({line.text, {}, line.number});
    }
  }

  void add_sentence(Piece sentence) {
    if (!has_letter_or_digit(sentence.text)) return outline_.skip(sentence.line, sentence.text, "it has no words");
    const std::string lead = is_fragment(sentence) ? heading_lead(" ") : "";
    pack_sentence(lead, std::move(sentence), sink_);
  }

  bool introduces_next_block(const Piece& sentence) const {
    if (ends_with_colon(sentence.text)) {
      const auto* paragraph = next<Paragraph>();
      if (next<Table>() || (paragraph && !paragraph->lines.empty())) return true;
    } else if (ends_with_stop(sentence.text) && !is_one_of(last_code(sentence.text), U"?？")) {
      return false;
    }
    return next<Item>() || next<Code>();
  }

  // How many of the lines after the first belong to it: "Address:" and its lines, or a name and its "Phone: ..." lines.
  static size_t count_dependents(std::span<const Piece> lines) {
    const bool colon = ends_with_colon(lines[0].text);
    const bool title =
        !ends_with_stop(lines[0].text) && !is_labelled(lines[0].text) && count_words(lines[0].text) <= few_words;
    size_t count = 0;
    for (const Piece& line : lines.subspan(1)) {
      const bool depends = colon ? count == 0 || !ends_with_stop(line.text) : title && is_labelled(line.text);
      if (!depends || ends_with_colon(line.text)) break;
      ++count;
    }
    return count;
  }

  void add_lines(std::span<const Piece> lines) {
    std::vector<Item> items;
    for (const Piece& line : lines) items.push_back({{{line.text, line.line}}});
    pack_list(take_lead(), items, sink_);
  }

  // Paragraphs of "Name: ..." lines that all start with the same label are records.
  bool is_record(std::span<const Piece> lines) {
    const auto labelled = [](const Piece& line) { return is_labelled(line.text); };
    return lines.size() > 1 && std::ranges::all_of(lines, labelled) &&
           paragraphs_with_label_[label_of(lines[0].text)] > 1;
  }

  void add(const Paragraph& paragraph) {
    std::vector<Piece> sentences = sentences_of(paragraph.lines);
    if (is_record(sentences)) return add_lines(sentences);
    if (lead_in_) sentences.insert(sentences.begin(), *std::exchange(lead_in_, {}));
    for (std::span<const Piece> rest = sentences; !rest.empty();) {
      const bool may_lead = rest[0].text.size() < max_lead_bytes;
      const size_t dependents = may_lead ? count_dependents(rest) : 0;
      if (dependents > 0 || (may_lead && rest.size() == 1 && introduces_next_block(rest[0]))) {
        lead_in_ = rest[0];
        if (dependents > 0) add_lines(rest.subspan(1, dependents));
      } else {
        add_sentence(rest[0]);
      }
      rest = rest.subspan(1 + dependents);
    }
    // A list or code that no line leads into still follows on from this paragraph.
    const bool followed = !lead_in_ && !sentences.empty() && (next<Item>() || next<Code>());
    preceding_ = followed ? split_at_clauses(sentences.back().text, max_passage_bytes).back() : "";
  }

  void follow_paragraph(int line) {
    if (!preceding_.empty()) opening_ = {{}, std::exchange(preceding_, {}), line};
  }

  void add(Item& first) {
    std::vector<Item> items;
    items.push_back(std::move(first));
    for (; next<Item>(); ++at_) {
      Item& item = *next<Item>();
      if (item.depth == 0 && is_numbered(item) != is_numbered(items[0])) break;
      items.push_back(std::move(item));
    }
    if (!lead_in_ && std::ranges::all_of(items, stands_alone)) {
      preceding_.clear();
      for (const Item& item : items) std::ranges::for_each(sentences_of(item.lines), [&](auto& s) { add_sentence(s); });
      return;
    }
    follow_paragraph(items[0].lines[0].number);
    pack_list(take_lead(), items, sink_);
  }

  void add(const Code& code) {
    follow_paragraph(code.lines[0].number);
    pack_code(take_lead(), code.lines, sink_);
  }

  std::vector<std::string> column_names(const Table& table) {
    std::vector<std::string> names;
    for (const std::string& cell : table.names) {
      std::string& name = names.emplace_back(collapse_spaces(normalise(cell)));
      if (name.size() <= max_column_name_bytes) continue;
      outline_.skip(table.line, name, "a column's name of which its rows carry only the beginning");
      name = std::string(split_at_clauses(name, max_column_name_bytes - 3)[0]) + "…";
    }
    return names;
  }

  // Column names explain a row, unless there are none or other tables have the same.
  void add(const Table& table) {
    const std::vector<std::string> names = column_names(table);
    const bool unnamed = std::ranges::all_of(names, &std::string::empty);
    const bool needs_lead = lead_in_ || unnamed || tables_with_names_[table.names] > 1;
    const std::string lead = needs_lead ? take_lead() : "";
    const std::optional<Piece> lead_in = std::exchange(opening_, {});
    const size_t count = passages_.size();
    for (const Table::Row& row : table.rows) pack_record(lead, names, row, sink_);
    if (passages_.size() > count) return;
    if (lead_in) add_sentence(*lead_in);
    pack_record("", {}, {table.names, table.line}, sink_);
  }

  void add(const Answer& answer) {
    Passage passage = answer.passage;
    for (const std::string_view part : split_at_clauses(answer.passage.text, max_passage_bytes)) {
      passage.text = part;
      add(passage);
      passage = {.heading = answer.passage.question, .before = passage.text, .line = passage.line};
    }
  }

  Outline& outline_;
  Sections sections_;
  std::map<std::vector<std::string>, int> tables_with_names_;
  std::map<std::string, int> paragraphs_with_label_;
  const PieceSink sink_ = [this](Piece piece) { emit(std::move(piece)); };
  size_t at_ = 0;
  std::optional<Piece> lead_in_;  // waits for the block that it introduces
  std::optional<Piece> opening_;  // gives the next passage its `before` and its line
  std::string preceding_;
  std::vector<Passage> passages_;
};

}  // namespace

Document make_passages(Outline outline) {
  tidy(outline.blocks);
  return PassageMaker(outline).make();
}

}  // namespace silt::document
