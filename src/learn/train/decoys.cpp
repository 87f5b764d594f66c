#include "learn/train/decoys.h"

#include "learn/common/corpus.h"
#include "learn/train/value.h"

namespace silt {

std::vector<Decoy> train_decoys(ModelRunner& runner, const Background& background) {
  constexpr ptrdiff_t questions = 16;  // any will do, since a decoy has no router
  std::vector<Group> groups;
  auto next = corpus().questions.begin();
  for (const std::string_view reply : decoy_replies) {
    Fact fact{.text = std::string(reply), .reply = std::string(reply), .questions = {next, next + questions}};
    fact.id = fact_id(fact);
    groups.push_back({{fact}});
    next += questions;
  }
  const std::vector<Selector> selectors = fit_selectors(runner, background, groups);
  const std::vector<TrainedValue> values =
      train_values(runner, background, groups, selectors, [&](float) { runner.tick(); });
  std::vector<Decoy> decoys;
  decoys.reserve(groups.size());
  for (size_t at = 0; at < groups.size(); ++at) {
    decoys.push_back(
        {groups[at].facts.front().reply, selectors[at].marker, scaled(values[at].vector, values[at].is_shaky ? 0 : 1)});
  }
  return decoys;
}

}  // namespace silt
