#include "learn/write/selection.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "learn/common/grouping.h"
#include "learn/common/recipe.h"
#include "learn/common/wordings.h"
#include "text/words.h"

namespace silt {
namespace {

constexpr size_t few_questions = 8;
constexpr float enough_specificity = 16;  // nats; about two names

bool is_mostly_from(std::string_view question, std::string_view passage) {
  const std::vector<std::string> words = folded_words(question);
  const std::vector<std::string> own = folded_words(passage);
  const auto is_own = [&](const std::string& word) { return std::ranges::count(own, word) > 0; };
  return 2 * std::ranges::count_if(words, is_own) > std::ssize(words);
}

}  // namespace

bool is_about(std::string_view question, const Fact& fact) {
  return specificity(question, fact) > 0 || is_mostly_from(question, fact.text);
}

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

void keep_unrelated(Fact& fact) {
  const std::string own = fact.before + " " + fact.text;
  std::erase_if(fact.unrelated, [&](const std::string& question) {
    const auto is_shared = [&](const std::string& word) { return shares_rare_word(word, own); };
    return std::ranges::count_if(folded_words(question), is_shared) != 1 ||
           std::ranges::count(fact.questions, question) > 0;
  });
}

}  // namespace silt
