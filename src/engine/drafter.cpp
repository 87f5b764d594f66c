#include "engine/drafter.h"

#include <algorithm>
#include <utility>

namespace silt {
namespace {

// The time that one more row adds to a decode step. It is modelled, not timed, so that a request always leaves the same
// state behind.
float row_cost(Engine& engine) {
  const WeightTotals& totals = engine.model().totals();
  const float weights_per_byte = static_cast<float>(totals.parameters) / static_cast<float>(totals.bytes);
  const float experts = engine.model().layers().back().moe ? 0.3F : 0;  // each row reads its own experts
  const BackendTraits::RowCost cost = engine.backend().traits().row_cost;
  return experts + (cost.fixed + cost.per_density * weights_per_byte);
}

struct DraftPlan {
  int depth = 0;
  float tokens = 1;  // the expected yield of the step
  float time;        // the reply's share of the step's time
};

// Adds drafts for as long as each raises the expected tokens per unit of time.
template <class Acceptance>
DraftPlan extend_plan(DraftPlan plan, int max_drafts, float cost, const Acceptance& acceptance) {
  for (float all_accepted = 1; plan.depth < max_drafts; ++plan.depth) {
    all_accepted *= acceptance(plan.depth);
    if (all_accepted * plan.time <= cost * plan.tokens) break;
    plan.tokens += all_accepted;
    plan.time += cost;
  }
  return plan;
}

}  // namespace

Drafter::Drafter(Engine& engine, Drafting drafting)
    : engine_(engine), drafting_(drafting), row_cost_(row_cost(engine)) {
  constexpr float round_trip = 0.03F;
  if (!drafting.uses_network || engine.draft_network() == nullptr) return;
  network_cost_ = round_trip + static_cast<float>(engine.draft_network()->bytes_per_token()) /
                                   static_cast<float>(engine.model().totals().bytes_per_token);
}

void Drafter::draft(const Batch& last_batch, std::span<const Reply> replies, int batch_size) {
  std::vector<int> depths;
  for (const Reply& reply : replies) depths.push_back(plan(reply, batch_size));
  if (network_cost_ > 0) run_network(last_batch, replies, depths);
}

// Chooses the faster source. Fills in the drafts of the n-gram lookup, or returns how many the network should make.
int Drafter::plan(const Reply& reply, int batch_size) const {
  Drafts& drafts = reply.drafts;
  const int max_drafts = std::min(drafting_.max_drafts, reply.budget);
  if (drafting_.always_max) {
    drafts.are_from_network = network_cost_ > 0;
    drafts.tokens.assign(drafts.are_from_network ? 0 : max_drafts, 0);
    return drafts.are_from_network ? max_drafts : 0;
  }
  const float share = 1 / static_cast<float>(batch_size);
  const DraftPlan plain{.time = row_cost_ + (1 - row_cost_) * share};
  const DraftPlan by_lookup =
      extend_plan(plain, max_drafts, row_cost_, [&](int ahead) { return drafts.lookup.acceptance(ahead); });
  const DraftPlan by_network =
      extend_plan(plain, network_cost_ > 0 ? max_drafts : 0, row_cost_ + network_cost_ * plain.time,
                  [&](int /*ahead*/) { return drafts.network_acceptance; });
  drafts.tokens.clear();
  drafts.are_from_network = by_network.tokens / by_network.time > by_lookup.tokens / by_lookup.time;
  if (drafts.are_from_network) return by_network.depth;
  for (int ahead = 0; ahead < by_lookup.depth; ++ahead) {
    drafts.tokens.push_back(drafts.lookup.propose(reply.tokens, ahead));
  }
  if (drafts.network_acceptance < Drafts::network_prior)
    drafts.network_acceptance += 0.002F;  // so that it is tried again
  return 0;
}

// The first pass has a row for each position that the model has just accepted, and each later pass one for the last
// draft. An MTP head's row holds the hidden state at its position and the next token; a draft model's holds the token
// at its position. The network samples with the Gumbel noise that the model will use, so above temperature 0 a draft is
// still accepted whenever the two distributions agree.
void Drafter::run_network(const Batch& last_batch, std::span<const Reply> replies, std::span<const int> depths) {
  const DraftNetwork& network = *engine_.draft_network();
  const auto width = static_cast<size_t>(network.input_width());
  const int shift = width > 0 ? 1 : 0;
  const bool is_recurrent = network.state().recurrent > engine_.model().state().recurrent;
  // A draft model first repeats the model's batch if its recurrent state must be rolled back alike, or if that batch
  // may have no room for another row.
  const bool repeats = shift == 0 && (last_batch.role != Role::decode || network.state().recurrent > 0);
  if (repeats) {
    engine_.run_draft_network({.role = last_batch.role,
                               .spans = last_batch.spans,
                               .tokens = last_batch.tokens,
                               .decode_spans = last_batch.decode_spans},
                              {});
  }

  Batch batch{repeats ? Role::decode : last_batch.role};
  std::vector<float> states;
  std::vector<size_t> requesters;  // by output
  const auto append = [&](size_t index, int position, std::span<const int32_t> tokens, std::span<const float> rows) {
    const Reply& reply = replies[index];
    const int count = static_cast<int>(tokens.size());
    batch.spans.emplace_back(reply.sequence.draft_span(position, count, is_recurrent)).images =
        last_batch.spans[index].images;
    batch.tokens.insert(batch.tokens.end(), tokens.begin(), tokens.end());
    states.insert(states.end(), rows.begin(), rows.begin() + count * width);
    if (std::ssize(reply.drafts.tokens) >= depths[index]) return;
    batch.outputs.push_back(static_cast<int32_t>(batch.tokens.size()) - 1);
    batch.sampling.push_back(reply.sampler.next(reply.drafts.tokens));
    batch.sampling.back().alternatives = 0;
    requesters.push_back(index);
  };

  std::span<const float> rows = width > 0 ? engine_.final_states() : std::span<const float>();
  for (size_t index = 0; index < replies.size(); ++index) {
    const Span& span = last_batch.spans[index];
    const int first = repeats ? replies[index].sequence.length() : span.position;
    const std::span<const int32_t> known = replies[index].tokens.subspan(first + shift);
    const size_t count = depths[index] > 0 ? known.size() : repeats ? 0 : std::min<size_t>(known.size(), span.rows);
    if (count > 0) append(index, first, known.first(count), rows);
    rows = rows.subspan(span.rows * width);
  }
  while (!batch.spans.empty()) {
    const Engine::Guesses guesses = engine_.run_draft_network(std::exchange(batch, {Role::decode}), states);
    const std::vector<size_t> asked = std::exchange(requesters, {});
    states.clear();
    for (size_t output = 0; output < asked.size(); ++output) {
      const Reply& reply = replies[asked[output]];
      const int32_t token = guesses.tokens[output].token;
      if (token < 0) continue;
      reply.drafts.tokens.push_back(token);
      if (std::ssize(reply.drafts.tokens) == depths[asked[output]]) continue;
      const auto position = static_cast<int>(reply.tokens.size() + reply.drafts.tokens.size()) - 1 - shift;
      append(asked[output], position, {&token, 1}, guesses.states.subspan(output * width));
    }
  }
}

}  // namespace silt
