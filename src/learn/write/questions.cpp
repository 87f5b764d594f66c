#include "learn/write/questions.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "base/error.h"
#include "learn/common/recipe.h"
#include "learn/common/wordings.h"
#include "learn/write/worked_examples.h"
#include "text/characters.h"
#include "text/words.h"

namespace silt {
namespace {

constexpr int question_tokens = 28;
constexpr float enough_specificity = 16;  // nats; about two names

std::string note_head(std::string_view heading, std::string_view before, std::string_view note) {
  return (heading.empty() ? "" : text("Topic: {}\n", heading)) + (before.empty() ? "" : text("Before: {}\n", before)) +
         text("Note: {}\n", note);
}

std::string notes_prompt(bool with_answers) {
  std::string prompt(notes_introduction);
  for (const WorkedNote& note : worked_notes()) {
    prompt += note_head(note.heading, note.before, note.text);
    for (const auto& [answer, kind, question] : note.questions) {
      prompt += (with_answers ? text("Answer: {}\nKind: {}\n", answer, kind) : "") + text("Question: {}\n", question);
    }
    prompt += "\n";
  }
  return prompt;
}

// The start of a long passage's heading or antecedent is the part that can be spared.
std::string_view last_bytes(std::string_view whole, size_t count) {
  size_t first = whole.size() - std::min(count, whole.size());
  while (first < whole.size() && is_continuation_byte(whole[first])) ++first;
  return whole.substr(first);
}

// The user's own questions come first. Those that name too little of the fact would open its router for anything.
void keep_specific(Fact& fact) {
  Random random(hash(fact.id));
  std::vector<std::pair<float, std::string>> scored;
  for (const std::string& question : fact.questions) {
    const float score = specificity(question, fact);
    const bool fits = score > 0 && (fact.subject.empty() || find_phrase(question, fact.subject));
    if (fits) scored.emplace_back(std::min(score, enough_specificity) + random.fraction(), question);
  }
  std::ranges::sort(scored, std::greater{});
  if (fact.subject.empty()) scored.resize(std::ceil(recipe::kept_questions * static_cast<float>(scored.size())));
  fact.questions = fact.asked;
  if (fact.is_row()) fact.questions.insert(fact.questions.begin(), fact.question);
  std::set<std::string> seen(fact.questions.begin(), fact.questions.end());
  for (const auto& [score, question] : scored) {
    if (seen.insert(question).second) fact.questions.push_back(question);
  }
  if (fact.questions.empty()) fact.questions = {fact.text};
}

}  // namespace

void QuestionWriter::write(std::span<Fact* const> facts) {
  std::vector<Fact*> prose;
  for (Fact* fact : facts) {
    fact->questions.clear();
    fact->is_row() ? fact->questions.push_back(fact->question) : prose.push_back(fact);
  }
  if (!prose.empty()) {
    for (const bool with_answers : {false, true}) ask_about(prose, with_answers);
  }
  if (!facts.empty()) reword(facts);
  for (Fact* fact : facts) keep_specific(*fact);
}

void QuestionWriter::ask_about(std::span<Fact* const> facts, bool with_answers) {
  std::optional<CachedPrefix>& examples = notes_[with_answers ? 1 : 0];
  if (!examples) examples = runner_.open(notes_prompt(with_answers));
  const int each = with_answers ? recipe::answered_questions : recipe::free_questions;
  std::vector<std::string> heads;
  for (const Fact* fact : facts)
    heads.push_back(note_head(last_bytes(fact->heading, 100), last_bytes(fact->before, 300), fact->text));
  const std::vector<CachedPrefix> prefixes = extend(runner_, *examples, heads);
  std::vector<Completion> completions;
  for (size_t at = 0; at < facts.size(); ++at) {
    Random random(hash(facts[at]->id, with_answers ? 1 : 2));
    for (int count = 0; count < each; ++count) {
      const std::string start =
          with_answers ? "Answer: " + key_phrase(facts[at]->text, random) + "\nKind:" : "Question:";
      completions.push_back({&prefixes[at], start, with_answers ? 2 : 1, question_tokens + (with_answers ? 6 : 0),
                             recipe::writing_temperature, random.bits()});
    }
  }
  const std::vector<std::string> lines = complete(runner_, completions);
  constexpr std::string_view label = "Question: ";
  for (size_t at = 0; at < lines.size(); ++at) {
    if (lines[at].empty() || (with_answers && !lines[at].starts_with(label))) continue;
    facts[at / each]->questions.push_back(lines[at].substr(with_answers ? label.size() : 0));
  }
}

void QuestionWriter::reword(std::span<Fact* const> facts) {
  if (!rewordings_) rewordings_ = runner_.open(worked_rewordings);
  std::vector<Completion> completions;
  std::vector<Fact*> owners;
  for (Fact* fact : facts) {
    Random random(hash(fact->id, 3));
    const int count = !fact->is_row()         ? recipe::reworded_questions
                      : fact->subject.empty() ? recipe::row_rewordings
                                              : recipe::subject_rewordings;
    for (int done = 0; done < count && !fact->questions.empty(); ++done) {
      const std::string& question = random.pick(fact->questions);
      const int room = std::max(question_tokens, static_cast<int>(runner_.encode(question).size()) + 8);
      completions.push_back(
          {&*rewordings_, " " + question + "\nAgain:", 1, room, recipe::writing_temperature, random.bits()});
      owners.push_back(fact);
    }
  }
  const std::vector<std::string> lines = complete(runner_, completions);
  for (size_t at = 0; at < lines.size(); ++at) {
    if (!lines[at].empty()) owners[at]->questions.push_back(lines[at]);
  }
}

}  // namespace silt
