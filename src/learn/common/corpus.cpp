#include "learn/common/corpus.h"

#include <cmath>
#include <nlohmann/json.hpp>
#include <set>

#include "base/random.h"
#include "text/characters.h"
#include "text/words.h"

namespace silt {
namespace {

constexpr std::string_view corpus_lines =
#include "embedded/corpus.jsonl.inc"
    ;

constexpr size_t short_frame_words = 7;

void index_question(const std::string& question, Corpus& made) {
  const std::vector<Place> words = find_words(question);
  const std::vector<std::string> folded = folded_words(question);
  for (const std::string& word : std::set(folded.begin(), folded.end())) ++made.counts[word];

  const auto is_name = [&](size_t at) {
    return words[at].end > words[at].begin + 1 && is_capitalised(words[at].in(question));
  };
  size_t first = 1;
  while (first < words.size() && !is_name(first)) ++first;
  size_t end = first;
  while (end < words.size() && is_name(end)) ++end;
  if (end == first) return;
  if (words.size() - (end - first) <= short_frame_words) {
    made.short_frames[folded.front()].push_back(static_cast<int>(made.frames.size()));
  }
  made.frames.push_back({question.substr(0, words[first].begin), question.substr(words[end - 1].end)});
}

Corpus read_corpus() {
  Corpus made;
  for (std::string_view rest = corpus_lines; !rest.empty();) {
    const nlohmann::json line = nlohmann::json::parse(take_line(rest));
    const std::string kind = line.at(0);
    if (const std::string words = line.at(1); kind == "attribute" || kind == "relation") {
      (kind == "attribute" ? made.attributes : made.relations)
          .push_back({words.substr(0, words.find("{}")), words.substr(words.find("{}") + 2)});
      continue;
    }
    (kind.ends_with("question") ? made.questions
     : kind == "reply"          ? made.replies
     : kind == "instruction"    ? made.instructions
                                : made.documents)
        .push_back(line.at(1));
  }
  Random(0).shuffle(made.questions);
  for (const std::string& question : made.questions) index_question(question, made);

  std::set<std::string> seen;
  for (const std::string& question : made.questions) {
    for (const Place place : find_words(question)) {
      const std::string word(place.in(question));
      if (place.begin == 0 || word.size() < 3 || has_digit(word) || !made.is_rare(fold_case(word))) continue;
      if (seen.insert(word).second) (is_capitalised(word) ? made.names : made.nouns).push_back(word);
    }
  }
  return made;
}

}  // namespace

float Corpus::rarity(const std::string& word) const {
  const auto found = counts.find(word);
  return std::log(static_cast<float>(questions.size()) /
                  static_cast<float>(found == counts.end() ? 1 : 1 + found->second));
}

const Corpus& corpus() {
  static const Corpus bundled = read_corpus();
  return bundled;
}

}  // namespace silt
