#include "learn/write/questions.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "base/error.h"
#include "learn/common/grouping.h"
#include "learn/common/recipe.h"
#include "learn/common/wordings.h"
#include "learn/write/worked_examples.h"
#include "text/characters.h"
#include "text/words.h"

namespace silt {
namespace {

constexpr int question_tokens = 28;
constexpr size_t few_questions = 8;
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

// A list's title as a question, or nothing. People ask for a list by its title, and the model asks about its items.
std::string title_question(const Fact& fact) {
  const size_t end = fact.text.find('\n');
  return fact.is_row() || end == std::string::npos || !fact.text.substr(0, end).ends_with(':')
             ? ""
             : fact.text.substr(0, end - 1) + "?";
}

bool is_mostly_from(std::string_view question, std::string_view passage) {
  const std::vector<std::string> words = folded_words(question);
  const std::vector<std::string> own = folded_words(passage);
  const auto is_own = [&](const std::string& word) { return std::ranges::count(own, word) > 0; };
  return 2 * std::ranges::count_if(words, is_own) > std::ssize(words);
}

// The user's own questions come first, and then those that the model wrote most often. Those that name too little of
// the fact would open its router for anything, unless they ask for one of its phrases.
void keep_specific(Fact& fact, const std::set<std::string>& answered) {
  Random random(hash(fact.id));
  std::map<std::string, int> counts;
  for (const std::string& question : fact.questions) ++counts[question];
  std::vector<std::pair<float, std::string>> scored;
  for (const auto& [question, count] : counts) {
    const float score = specificity(question, fact);
    const bool fits = score > 0 && (fact.subject.empty() || find_phrase(question, fact.subject));
    if (fits) scored.emplace_back(std::min(score, enough_specificity) + random.fraction(), question);
  }
  if (scored.size() < few_questions && !fact.is_row()) {  // its only rare word is the answer, as in "My name is Ida"
    for (const auto& [question, count] : counts) {
      if (specificity(question, fact) == 0 && is_mostly_from(question, fact.text))
        scored.emplace_back(enough_specificity + static_cast<float>(count), question);
    }
  }
  std::ranges::sort(scored, std::greater{});
  const float share = fact.subject.empty() ? recipe::kept_questions : 1;
  const auto specific = static_cast<size_t>(std::ceil(share * static_cast<float>(scored.size())));
  fact.questions = fact.asked;
  if (fact.is_row()) fact.questions.insert(fact.questions.begin(), fact.question);
  const std::set<std::string> given(fact.questions.begin(), fact.questions.end());
  std::vector<std::string> written;
  for (size_t at = 0; at < scored.size(); ++at) {
    const std::string& question = scored[at].second;
    if ((at < specific || answered.contains(question)) && !given.contains(question)) written.push_back(question);
  }
  std::ranges::stable_sort(written, std::greater{}, [&](const std::string& question) { return counts[question]; });

  // The judge's questions are withheld from training, so they should not be the likeliest ones.
  auto once = std::ranges::find(written, 1, [&](const std::string& question) { return counts[question]; });
  for (size_t at = 0; at < written.size() && once != written.end(); ++at) {
    const auto place = written.begin() + static_cast<ptrdiff_t>(at);
    if (!is_held_out(at) || place > once) continue;
    std::rotate(place, once, once + 1);
    ++once;
  }
  fact.questions.insert(fact.questions.end(), written.begin(), written.end());
  if (fact.questions.empty()) fact.questions = {fact.text};
}

}  // namespace

void QuestionWriter::write(std::span<Fact* const> facts) {
  std::vector<Fact*> prose;
  for (Fact* fact : facts) {
    fact->questions.clear();
    fact->is_row() ? fact->questions.push_back(fact->question) : prose.push_back(fact);
  }
  std::map<const Fact*, std::set<std::string>> answered;
  for (const bool with_answers : {false, true}) {
    if (prose.empty()) break;
    const std::vector<std::vector<std::string>> written = ask_about(prose, with_answers);
    for (size_t at = 0; at < prose.size(); ++at) {
      prose[at]->questions.insert(prose[at]->questions.end(), written[at].begin(), written[at].end());
      if (with_answers) answered[prose[at]] = {written[at].begin(), written[at].end()};
    }
  }
  std::vector<Rewording> rewordings;
  for (Fact* fact : facts) {
    Random random(hash(fact->id, 3));
    const int count = !fact->is_row()         ? recipe::reworded_questions
                      : fact->subject.empty() ? recipe::row_rewordings
                                              : recipe::subject_rewordings;
    for (int done = 0; done < count && !fact->questions.empty(); ++done)
      rewordings.push_back({fact, random.pick(fact->questions), random.bits()});
    const std::string title = title_question(*fact);
    for (int done = 0; done < recipe::title_rewordings && !title.empty(); ++done)
      rewordings.push_back({fact, title, random.bits()});
  }
  const std::vector<std::string> lines = reword(rewordings);
  for (size_t at = 0; at < lines.size(); ++at) {
    Fact& fact = *rewordings[at].fact;
    if (lines[at].empty()) continue;
    fact.questions.push_back(lines[at]);
    if (rewordings[at].question != title_question(fact)) continue;
    fact.questions.insert(fact.questions.end(), {lines[at], rewordings[at].question});  // so that they come early
    answered[&fact].insert({lines[at], rewordings[at].question});
  }
  for (Fact* fact : facts) keep_specific(*fact, answered[fact]);
}

std::vector<std::vector<std::string>> QuestionWriter::ask_about(std::span<Fact* const> facts, bool with_answers) {
  std::optional<CachedPrefix>& examples = notes_[with_answers ? 1 : 0];
  if (!examples) examples = runner_.open(notes_prompt(with_answers));
  const int each = with_answers ? recipe::answered_questions : recipe::free_questions;
  std::vector<std::string> heads;
  // A small model asks about a heading rather than the note, so only the free questions get one.
  for (const Fact* fact : facts) {
    const std::string_view heading = last_bytes(fact->heading, with_answers ? 0 : 100);
    heads.push_back(note_head(heading, last_bytes(fact->before, 300), fact->text));
  }
  const std::vector<CachedPrefix> prefixes = extend(runner_, *examples, heads);
  std::vector<Completion> completions;
  std::vector<std::string> answers;
  for (size_t at = 0; at < facts.size(); ++at) {
    Random random(hash(facts[at]->id, with_answers ? 1 : 2));
    for (int count = 0; count < each; ++count) {
      answers.push_back(with_answers ? key_phrase(facts[at]->text, random) : "");
      const std::string start = with_answers ? "Answer: " + answers.back() + "\nKind:" : "Question:";
      completions.push_back({&prefixes[at], start, with_answers ? 2 : 1, question_tokens + (with_answers ? 6 : 0),
                             recipe::passage_temperature, random.bits()});
    }
  }
  const std::vector<std::string> lines = complete(runner_, completions);
  constexpr std::string_view label = "Question: ";
  std::vector<std::vector<std::string>> written(facts.size());
  for (size_t at = 0; at < lines.size(); ++at) {
    if (lines[at].empty() || (with_answers && !lines[at].starts_with(label))) continue;
    std::string question = lines[at].substr(with_answers ? label.size() : 0);
    if (!shares_rare_word(answers[at], question)) written[at / each].push_back(std::move(question));
  }
  return written;
}

std::vector<std::string> QuestionWriter::reword(std::span<const Rewording> wanted) {
  if (wanted.empty()) return {};
  if (!rewordings_) rewordings_ = runner_.open(worked_rewordings);
  std::vector<Completion> completions;
  for (const auto& [fact, question, seed] : wanted) {
    const int room = std::max(question_tokens, static_cast<int>(runner_.encode(question).size()) + 8);
    const float temperature = fact->is_row() ? recipe::row_temperature : recipe::passage_temperature;
    completions.push_back({&*rewordings_, " " + question + "\nAgain:", 1, room, temperature, seed});
  }
  return complete(runner_, completions);
}

}  // namespace silt
