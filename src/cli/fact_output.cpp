#include "cli/fact_output.h"

#include "base/error.h"
#include "cli/console.h"
#include "cli/progress_bar.h"
#include "learn/write/reading.h"
#include "text/characters.h"

namespace silt {
namespace {

// Control characters in a user's text must not reach the terminal.
std::string one_line(std::string_view words) {
  std::string line;
  for (size_t at = 0; at < words.size();) {
    const Character character = character_at(words, at);
    const bool is_control = character.code < ' ' || (character.code >= 0x7F && character.code < 0xA0);
    line += is_control ? " " : to_utf8(character.code);
    at += character.size;
  }
  return line;
}

std::string place(const std::string& source, int line) {
  if (source.empty()) return text("line {}", line);
  return one_line(source) + (line > 0 ? text(":{}", line) : "");
}

void print_detail(std::string_view detail) { print(text("{:22}{}\n", "", one_line(detail))); }

void print_skipped(const Document& document) {
  for (const SkippedLine& skipped : document.skipped) {
    print(text("{:<9} {}  {}\n", "skipped", place(Path(skipped.source).filename(), skipped.line),
               one_line(skipped.text)));
    print_detail(skipped.reason);
  }
}

}  // namespace

std::string fact_line(std::string_view state, const Fact& fact) {
  return text("{:<9} {}  {}", state, fact.id, one_line(fact.text));
}

void print_listed(const Fact& fact, bool is_waiting) {
  std::string origins;
  for (const Origin& origin : fact.origins) {
    if (!origin.source.empty()) origins += place(origin.source, origin.line) + ", ";
  }
  print(fact_line(is_waiting    ? "waiting"
                  : fact.pinned ? "pinned"
                                : "learned",
                  fact) +
        (fact.date.empty() ? "" : "  (" + origins + one_line(fact.date) + ")") + "\n");
}

void print_outcome(const LessonOutcome& outcome, const Document& document) {
  const auto print_stale = [&](std::string_view state, const Fact& fact) {
    print(fact_line(outcome.replaced && !fact.pinned ? "replaced" : state, fact) + "\n");
  };
  for (const Verdict& verdict : outcome.carried) {
    print(fact_line(verdict.learned ? "carried" : "waiting", verdict.fact) + "\n");
    if (!verdict.learned) print_detail(verdict.reason);
  }
  for (const Verdict& verdict : outcome.verdicts) {
    print(fact_line(verdict.learned ? "learned" : "missed", verdict.fact) + "\n");
    if (!verdict.learned) print_detail(verdict.reason);
    for (const Fact& old : verdict.outdated) print_stale("outdated?", old);
  }
  print_skipped(document);
  for (const Fact& old : outcome.departed) print_stale("deleted?", old);
}

void print_plan(const Document& document, const LessonEstimate& estimate, std::string_view device) {
  for (const Passage& passage : document.passages) {
    print(text("{:<9} {}  {}\n", "passage", place(Path(passage.source).filename(), passage.line),
               one_line(fact_text(passage))));
  }
  print_skipped(document);
  print(text("{} of {} passages are new: about {} on {}, and {} more if this is the model's first lesson\n",
             estimate.new_passages, document.passages.size(), human_time(estimate.seconds), device,
             human_time(estimate.preparation_seconds)));
}

}  // namespace silt
