#include "pocket/search.h"

#include <algorithm>

#include "base/file.h"
#include "text/words.h"

namespace silt {

Matches find_facts(std::span<const Fact> facts, std::string_view query) {
  constexpr size_t min_id_start = 4;
  Matches matches;
  const auto attempt = [&](MatchedBy by, const auto& fits) {
    if (!matches.facts.empty() || query.empty()) return;
    std::ranges::copy_if(facts, std::back_inserter(matches.facts), fits);
    if (!matches.facts.empty()) matches.by = by;
  };
  attempt(MatchedBy::id, [&](const Fact& fact) { return fact.id == query; });
  attempt(MatchedBy::id, [&](const Fact& fact) { return query.size() >= min_id_start && fact.id.starts_with(query); });

  std::error_code no_path;
  const std::string path = std::filesystem::weakly_canonical(std::filesystem::absolute(query, no_path), no_path);
  const std::string folder = Path(path) / "";
  attempt(MatchedBy::source, [&](const Fact& fact) {
    return std::ranges::any_of(fact.origins, [&](const Origin& origin) {
      return origin.source == query || (!path.empty() && (origin.source == path || origin.source.starts_with(folder)));
    });
  });

  const std::vector<std::string> words = folded_words(query);
  attempt(MatchedBy::words, [&](const Fact& fact) {
    const std::string whole = fold_case(fact.heading + " " + fact.text);
    return !words.empty() &&
           std::ranges::all_of(words, [&](const std::string& word) { return whole.find(word) != std::string::npos; });
  });
  return matches;
}

}  // namespace silt
