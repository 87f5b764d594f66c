#include "pocket/fact.h"

#include <algorithm>

#include "base/error.h"
#include "base/hash.h"
#include "text/words.h"

namespace silt {
namespace {

bool is_same_question(std::string_view a, std::string_view b) {
  const auto words_of = [](std::string_view question) {
    std::string words;
    for (const Place place : find_words(question)) words += fold_case(place.in(question)) + " ";
    return words;
  };
  return words_of(a) == words_of(b);
}

bool asks(const Fact& fact, const std::string& question) {
  return std::ranges::any_of(fact.questions, [&](const std::string& own) { return is_same_question(own, question); });
}

// A sentence without its answer, as in "my dog is called", if that says more than the subject does.
std::optional<std::string> relation(const Fact& fact) {
  const std::optional<Place> answer = find_phrase(fact.text, fact.answer);
  if (!answer) return std::nullopt;
  std::string rest = std::string(fact.text).erase(answer->begin, answer->end - answer->begin);
  if (content_words(rest).size() <= content_words(fact.subject).size()) return std::nullopt;
  return rest;
}

}  // namespace

std::string fact_id(std::string_view subject, std::string_view fact_text) {
  return text("{:010x}", hash(fact_text, hash(subject_identity(subject))) >> 24U);
}

bool answers_same_question(const Fact& a, const Fact& b) {
  if (asks(a, b.questions.front()) && asks(b, a.questions.front())) return true;
  const std::optional<std::string> first = relation(a);
  const std::optional<std::string> second = relation(b);
  return first && second && is_same_question(*first, *second);
}

std::span<const std::string> lesson_questions(const Fact& fact) {
  return std::span(fact.questions).first(fact.questions.size() - std::min<size_t>(fact.questions.size() / 4, 2));
}

uint64_t lesson_seed(std::span<const Fact> facts) {
  uint64_t seed = 0;
  for (const Fact& fact : facts) {
    seed = hash(fact.subject, hash(fact.id, seed));
    for (const std::string& question : fact.questions) seed = hash(question, seed);
  }
  return seed;
}

}  // namespace silt
