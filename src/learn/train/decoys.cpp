#include "learn/train/decoys.h"

#include "learn/common/corpus.h"
#include "learn/train/marker.h"
#include "learn/train/value.h"

namespace silt {

std::vector<PromptContext> contexts_after_decoys(ModelRunner& runner, const Background& background) {
  const ChatFormat& format = runner.format();
  std::vector<PromptContext> contexts;
  Random random(0);
  for (size_t first = 0; first < background.decoys.size(); ++first) {
    const size_t variant = first % format.closings.size();
    Tokens tokens = format.openings[variant];
    std::array<std::vector<Mark>, pocket_layers> marks;
    for (size_t turn = 0; turn <= first % 3; ++turn) {
      const Decoy& decoy = background.decoys[(first + turn) % background.decoys.size()];
      const Asked asked = tokenize_question(runner, random.pick(corpus().questions), "", format.after_question);
      const int trigger = static_cast<int>(tokens.size()) + asked.trigger;
      marks[router_slot].push_back({trigger, scaled(decoy.marker, random_marker_length(random))});
      marks[value_slot].push_back({trigger, decoy.value});
      tokens = joined(joined(joined(tokens, asked.tokens), runner.encode(decoy.reply)), format.after_reply);
    }
    constexpr size_t longest = ModelRunner::longest_sequence / 2;
    if (tokens.size() <= longest) contexts.push_back({runner.open(tokens, marks), format.closings[variant]});
  }
  return contexts;
}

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
