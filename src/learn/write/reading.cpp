#include "learn/write/reading.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "base/error.h"
#include "learn/common/corpus.h"
#include "learn/common/recipe.h"
#include "learn/common/wordings.h"
#include "learn/write/completions.h"
#include "learn/write/worked_examples.h"
#include "text/words.h"

namespace silt {
namespace {

// The part of a subject that a router can wait for: closing marks merge with what follows them, and common words at
// its start, such as an article, are often left out. Empty if the question lacks it or too many others have it.
std::string trigger_phrase(std::string_view subject, std::string_view question) {
  const std::vector<Place> words = find_words(subject);
  const auto is_rare = [&](Place word) { return corpus().is_rare(fold_case(word.in(subject))); };
  if (std::ranges::none_of(words, is_rare)) return "";
  const size_t begin = find_phrase(question, subject) || is_rare(words.front()) ? 0 : words[1].begin;
  const std::string_view phrase = Place{begin, words.back().end}.in(subject);
  return find_phrase(question, phrase) ? std::string(phrase) : "";
}

bool is_cut(std::string_view sentence) {
  return std::string_view(",;:").find(sentence.back()) != std::string_view::npos;
}

bool shares_name(std::string_view sentence, std::string_view other) {
  return std::ranges::any_of(find_words(sentence), [&](Place word) {
    return is_capitalised(word.in(sentence)) && shares_rare_word(word.in(sentence), other, as_rare_as_a_name);
  });
}

// Anaphora by pointwise mutual information: "She" is far likelier after a sentence about a woman than after any other,
// while "The" is not. A word that the sentence before has itself, such as a name, needs no explaining.
void keep_needed_antecedents(ModelRunner& runner, std::span<Fact> facts) {
  constexpr std::string_view neutral = "That is one thing to know.";
  const CachedPrefix start = runner.open("Notes\n\n");
  std::vector<Fact*> doubtful;
  std::vector<Request> requests;
  std::vector<std::array<float, 2>> log_probabilities(facts.size());
  for (Fact& fact : facts) {
    const std::vector<Place> words = find_words(fact.text);
    if (fact.before.empty() || words.empty()) continue;
    const std::string first(words.front().in(fact.text));
    if (is_cut(fact.before)) continue;
    if (find_phrase(fact.before, first) || shares_name(fact.text, fact.before)) {
      fact.before.clear();
      continue;
    }
    const int32_t token = runner.encode_raw(" " + first).front();
    for (int side = 0; side < 2; ++side) {
      Request& request =
          requests.emplace_back(runner.request(start, runner.encode_raw(side == 0 ? fact.before : neutral), 1));
      request.sampling.alternatives = Sampling::max_alternatives;
      request.on_token = [token, side, &result = log_probabilities[doubtful.size()][side]](const Sampled& sampled) {
        const auto found = std::ranges::find(sampled.alternatives, token, &TokenScore::token);
        const bool is_listed = found != sampled.alternatives.end();
        const float unlisted = side == 0 ? -INFINITY : sampled.alternatives.back().log_probability - 1;
        result = is_listed ? found->log_probability : unlisted;
        return false;
      };
    }
    doubtful.push_back(&fact);
  }
  runner.generate(std::move(requests));
  for (size_t at = 0; at < doubtful.size(); ++at) {
    const auto [given, alone] = log_probabilities[at];
    if (given - alone < recipe::dependence_gain) doubtful[at]->before.clear();
  }
}

std::vector<std::string> turned(ModelRunner& runner, std::span<const std::string> texts) {
  std::string examples;
  for (const auto& [written, said] : worked_turns())
    examples += text("First person: {}\nSecond person: {}\n\n", written, said);
  const CachedPrefix prefix = runner.open(examples + "First person:");
  std::vector<Completion> completions;
  for (const std::string& source : texts) {
    completions.push_back({&prefix, runner.encode_raw(" " + source + "\nSecond person:"), 1,
                           static_cast<int>(runner.encode(source).size()) + 8});
  }
  return complete(runner, completions);
}

}  // namespace

// Only words are taken from the model, so every mark and space stays as it was taught.
std::string in_second_person(std::string written, std::string_view said) {
  std::set<std::pair<std::string, std::string>> shown;
  for (const auto& [first, second] : worked_turns()) {
    const std::vector<std::string> from = folded_words(first);
    const std::vector<std::string> to = folded_words(second);
    for (size_t at = 0; at < from.size(); ++at) shown.emplace(from[at], to[at]);
  }
  const std::vector<Place> old = find_words(written);
  const std::vector<Place> words = find_words(said);
  if (old.size() != words.size()) return written;
  std::string reply = written;
  for (size_t at = old.size(); at-- > 0;) {
    const std::pair change{fold_case(old[at].in(written)), fold_case(words[at].in(said))};
    if (change.first == change.second) continue;
    if (!shown.contains(change)) return written;
    reply.replace(old[at].begin, old[at].end - old[at].begin, words[at].in(said));
  }
  return reply;
}

void link_chains(std::span<const Passage> passages, std::span<Fact> facts) {
  const auto first_word = [](const Fact& fact) {
    const std::vector<std::string> words = folded_words(fact.text);
    return words.empty() ? "" : words.front();
  };
  std::string start;  // of the chain that the sentence before belongs to
  for (size_t at = 1; at < facts.size(); ++at) {
    const Fact& last = facts[at - 1];
    const bool follows = passages[at].before == last.text && !is_cut(last.text);
    if (follows && !start.empty() && (!facts[at].before.empty() || first_word(facts[at]) == first_word(last))) {
      facts[at].before = start + " " + last.text;
    } else {
      start = follows ? facts[at].before : "";
    }
  }
}

Fact fact_of(const Passage& passage) {
  Fact fact{.text = fact_text(passage),
            .heading = passage.heading,
            .before = passage.before,
            .question = passage.question,
            .origins = {{passage.source, passage.line}}};
  if (fact.is_row()) {
    fact.answer = passage.text;
    fact.subject = trigger_phrase(passage.subject, fact.question);
  }
  fact.id = fact_id(fact);
  return fact;
}

Passage passage_of(const Fact& fact) {
  const Origin origin = fact.origins.empty() ? Origin() : fact.origins.front();
  return {fact.is_row() ? fact.answer : fact.text,
          fact.heading,
          fact.before,
          fact.is_row() ? fact.subject : "",
          fact.question,
          origin.source,
          origin.line};
}

std::vector<Fact> read_passages(ModelRunner& runner, std::span<const Passage> passages) {
  constexpr size_t part = 512;
  std::vector<Fact> facts;
  std::ranges::transform(passages, std::back_inserter(facts), fact_of);
  for (size_t done = 0; done < facts.size(); done += part) {
    runner.report("reading", static_cast<int>(done), static_cast<int>(facts.size()));
    keep_needed_antecedents(runner, std::span(facts).subspan(done, std::min(part, facts.size() - done)));
  }
  link_chains(passages, facts);
  for (Fact& fact : facts) fact.id = fact_id(fact);
  return facts;
}

std::string too_long(const ModelRunner& runner, const Fact& fact) {
  constexpr size_t longest_reply = 256;  // tokens
  constexpr size_t longest_question = 96;
  const size_t reply = runner.encode(fact.is_row() ? fact.answer : fact.text).size();
  const size_t question = runner.encode(fact.question).size();
  if (reply > longest_reply) return text("it has {} tokens, and {} is the most; split it up", reply, longest_reply);
  if (question > longest_question)
    return text("its question has {} tokens, and {} is the most", question, longest_question);
  return "";
}

void write_replies(ModelRunner& runner, std::span<Fact* const> facts) {
  std::vector<Fact*> prose;
  std::vector<std::string> texts;
  for (Fact* fact : facts) {
    const bool lacks_stop =
        fact->is_row() && std::string_view(".!?").find(fact->answer.back()) == std::string_view::npos;
    fact->reply = (fact->is_row() ? fact->answer : fact->text) + (lacks_stop ? "." : "");
    const bool quotes =
        fact->text.find_first_of("\"`\n") != std::string::npos || fact->text.find("“") != std::string::npos;
    if (fact->is_row() || quotes) continue;
    prose.push_back(fact);
    texts.push_back(fact->text);
  }
  if (prose.empty()) return;
  const std::vector<std::string> said = turned(runner, texts);
  for (size_t at = 0; at < prose.size(); ++at) prose[at]->reply = in_second_person(prose[at]->text, said[at]);
}

}  // namespace silt
