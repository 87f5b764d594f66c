#include "learn/write/questions.h"

#include <algorithm>
#include <set>

#include "base/error.h"
#include "learn/common/recipe.h"
#include "learn/common/wordings.h"
#include "learn/write/selection.h"
#include "text/characters.h"
#include "text/words.h"

namespace silt {
namespace {

constexpr int question_tokens = 28;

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

std::string_view short_antecedent(const Fact& fact) { return last_bytes(fact.before, 300); }

// Those that are worth rewording, each once.
std::vector<std::string> originals_of(const Fact& fact) {
  const std::set distinct(fact.questions.begin(), fact.questions.end());
  std::vector<std::string> originals;
  std::ranges::copy_if(distinct, std::back_inserter(originals),
                       [&](const std::string& question) { return is_about(question, fact); });
  return originals.empty() ? std::vector{fact.text} : originals;
}

std::vector<Fact*> those(std::span<Fact* const> facts, const std::function<bool(const Fact&)>& is_wanted) {
  std::vector<Fact*> wanted;
  std::ranges::copy_if(facts, std::back_inserter(wanted), [&](const Fact* fact) { return is_wanted(*fact); });
  return wanted;
}

}  // namespace

void QuestionWriter::write(std::span<Fact* const> facts) {
  const auto add = [](std::span<Fact* const> some, const Questions& written) {
    for (size_t at = 0; at < some.size(); ++at) {
      some[at]->questions.insert(some[at]->questions.end(), written[at].begin(), written[at].end());
    }
  };
  const auto of_each = [](std::span<Fact* const> some, const auto& questions) {
    Questions all;
    for (const Fact* fact : some) all.push_back({questions(*fact)});
    return all;
  };
  for (Fact* fact : facts) fact->questions.clear();

  const std::vector<Fact*> prose = those(facts, [](const Fact& fact) { return !fact.is_row(); });
  add(prose, ask_freely(prose));
  add(prose, ask_for_phrases(prose));
  add(prose, ask_in_chat(prose));
  add(prose, reword(prose, recipe::reworded_questions, of_each(prose, originals_of)));

  const std::vector<Fact*> lists = those(facts, [](const Fact& fact) { return !title_question(fact).empty(); });
  const Questions titles = of_each(lists, title_question);
  const Questions reworded_titles = reword(lists, recipe::title_rewordings, titles);
  for (int twice = 0; twice < 2; ++twice) add(lists, reworded_titles);  // so that they come early
  for (int count = 0; count < recipe::title_rewordings; ++count) add(lists, titles);

  for (const bool has_subject : {false, true}) {
    const std::vector<Fact*> rows =
        those(facts, [&](const Fact& fact) { return fact.is_row() && fact.subject.empty() != has_subject; });
    const Questions given = of_each(rows, [](const Fact& fact) { return fact.question; });
    add(rows, reword(rows, has_subject ? recipe::subject_rewordings : recipe::row_rewordings, given));
  }
  for (Fact* fact : facts) select_questions(*fact);

  const std::vector<Fact*> routed = those(facts, [](const Fact& fact) { return fact.subject.empty(); });
  Questions general = ask_on_words(routed);
  for (size_t at = 0; at < routed.size(); ++at) {
    routed[at]->unrelated = std::move(general[at]);
    keep_unrelated(*routed[at]);
  }
}

const CachedPrefix& QuestionWriter::examples(Task task) {
  if (const auto found = examples_.find(task); found != examples_.end()) return found->second;
  if (task != Task::chat) return examples_.emplace(task, runner_.open(worked_prompt(task))).first->second;
  const ChatFormat& format = runner_.format();
  Tokens tokens = format.takes_system() ? joined(joined(format.before_system.front(), runner_.encode(chat_instruction)),
                                                 format.after_system)
                                        : format.openings.front();
  for (const auto& [request, question] : worked_chat()) {
    tokens = joined(joined(tokens, runner_.encode(request)), format.after_question);
    tokens = joined(joined(tokens, runner_.encode(question)), format.after_reply);
  }
  return examples_.emplace(task, runner_.open(std::move(tokens))).first->second;
}

// `prompt` gets a fact's index. Unfinished questions are left out.
QuestionWriter::Questions QuestionWriter::sample(std::span<Fact* const> facts, Task task, int each,
                                                 const std::function<Completion(size_t, Random&)>& prompt) {
  std::vector<Completion> completions;
  for (size_t at = 0; at < facts.size(); ++at) {
    Random random(hash(facts[at]->id, static_cast<uint64_t>(task)));
    for (int count = 0; count < each; ++count) {
      Completion& completion = completions.emplace_back(prompt(at, random));
      completion.temperature = recipe::temperature;
      completion.seed = random.bits();
    }
  }
  std::vector<std::string> lines = complete(runner_, completions);
  Questions written(facts.size());
  for (size_t at = 0; at < lines.size(); ++at) {
    if (!lines[at].empty()) written[at / each].push_back(std::move(lines[at]));
  }
  return written;
}

// A question must not give its answer away. Half of them must also do without one of the passage's other words.
Tokens QuestionWriter::banned(std::string_view passage, std::string_view answer, Random& random) {
  if (!word_tokens_) word_tokens_.emplace(runner_);
  std::string rest(passage);
  if (const std::optional<Place> place = find_phrase(rest, answer)) rest.erase(place->begin, place->end - place->begin);
  const Tokens needed = runner_.encode_raw(" " + rest);
  std::set<int32_t> tokens;
  for (const Place word : find_words(answer)) {
    if (has_digit(word.in(answer))) continue;
    for (const int32_t token : word_tokens_->of(word.in(answer))) {
      if (std::ranges::count(needed, token) == 0) tokens.insert(token);
    }
  }
  if (const std::string word = content_word(rest, random); !word.empty() && random.chance(0.5F)) {
    const Tokens forms = word_tokens_->of(word);
    tokens.insert(forms.begin(), forms.end());
  }
  return {tokens.begin(), tokens.end()};
}

// Each fact after the task's examples. A small model asks about a heading rather than the note, so only the free
// questions get one.
std::vector<CachedPrefix> QuestionWriter::prefill_notes(std::span<Fact* const> facts, Task task) {
  if (facts.empty()) return {};
  std::vector<std::string> heads;
  for (const Fact* fact : facts) {
    const std::string_view heading = task == Task::free ? last_bytes(fact->heading, 100) : "";
    heads.push_back(note_head(heading, short_antecedent(*fact), fact->text));
  }
  return extend(runner_, examples(task), heads);
}

QuestionWriter::Questions QuestionWriter::ask_freely(std::span<Fact* const> facts) {
  const std::vector<CachedPrefix> notes = prefill_notes(facts, Task::free);
  const Tokens start = runner_.encode_raw("Question:");
  return sample(facts, Task::free, recipe::free_questions,
                [&](size_t at, Random&) { return Completion{&notes[at], start, 1, question_tokens}; });
}

QuestionWriter::Questions QuestionWriter::ask_for_phrases(std::span<Fact* const> facts) {
  const std::vector<CachedPrefix> notes = prefill_notes(facts, Task::answered);
  Questions written = sample(facts, Task::answered, recipe::answered_questions, [&](size_t at, Random& random) {
    const std::string answer = key_phrase(facts[at]->text, random);
    return Completion{.prefix = &notes[at],
                      .start = runner_.encode_raw("Answer: " + answer + "\nKind:"),
                      .lines = 2,
                      .max_tokens = question_tokens + 6,
                      .banned = banned(facts[at]->text, answer, random)};
  });
  constexpr std::string_view label = "Question: ";
  for (std::vector<std::string>& lines : written) {
    std::erase_if(lines, [&](const std::string& line) { return !line.starts_with(label); });
    for (std::string& line : lines) line.erase(0, label.size());
  }
  return written;
}

// The passage with a phrase blanked out, or with a phrase to ask about.
QuestionWriter::Questions QuestionWriter::ask_in_chat(std::span<Fact* const> facts) {
  const ChatFormat& format = runner_.format();
  const Tokens& closing = format.closings.front().thinking ? format.after_question : format.closings.front().tokens;
  return sample(facts, Task::chat, recipe::chat_questions, [&](size_t at, Random& random) {
    const Fact& fact = *facts[at];
    const std::string_view before = short_antecedent(fact);
    const bool has_blank = random.chance(0.5F);
    const std::string phrase =
        key_phrase(!has_blank && !before.empty() && random.chance(0.3F) ? before : fact.text, random);
    const std::string request =
        has_blank ? blank_request(before, fact.text, phrase) : topic_request(before, fact.text, phrase);
    return Completion{&examples(Task::chat), joined(runner_.encode(request), closing), 1, question_tokens};
  });
}

// Hard negatives: the model sees one of the fact's words, and not the fact.
QuestionWriter::Questions QuestionWriter::ask_on_words(std::span<Fact* const> facts) {
  return sample(facts, Task::general, recipe::unrelated_questions, [&](size_t at, Random& random) {
    const std::string phrase = key_phrase(facts[at]->is_row() ? facts[at]->question : facts[at]->text, random);
    const std::vector<Place> words = find_words(phrase);
    const std::string_view word = words.empty() ? phrase : random.pick(words).in(phrase);
    return Completion{&examples(Task::general), runner_.encode_raw(text("Word: {}\nQuestion:", word)), 1,
                      question_tokens};
  });
}

QuestionWriter::Questions QuestionWriter::reword(std::span<Fact* const> facts, int each, const Questions& originals) {
  return sample(facts, Task::rewording, each, [&](size_t at, Random& random) {
    Tokens start = runner_.encode_raw(text("Question: {}\nParaphrase:", random.pick(originals[at])));
    const int room = std::max(question_tokens, static_cast<int>(start.size()) + 2);
    return Completion{&examples(Task::rewording), std::move(start), 1, room};
  });
}

}  // namespace silt
