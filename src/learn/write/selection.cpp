#include "learn/write/selection.h"

#include <algorithm>
#include <map>

#include "learn/common/grouping.h"
#include "learn/common/wordings.h"
#include "text/words.h"

namespace silt {
namespace {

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

void select_questions(Fact& fact) {
  std::map<std::string, int> counts;
  for (const std::string& question : fact.questions) ++counts[question];
  fact.questions = fact.asked;
  if (fact.is_row()) fact.questions.insert(fact.questions.begin(), fact.question);
  std::vector<std::string> written;
  for (const auto& [question, count] : counts) {
    const bool fits = fact.subject.empty() ? is_about(question, fact) : find_phrase(question, fact.subject).has_value();
    if (fits && std::ranges::count(fact.questions, question) == 0) written.push_back(question);
  }
  Random(hash(fact.id)).shuffle(written);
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
