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
  if (!drafting.uses_head || engine.draft_head() == nullptr) return;
  head_cost_ = round_trip + static_cast<float>(engine.draft_head()->bytes_per_token()) /
                                static_cast<float>(engine.model().totals().bytes_per_token);
}

void Drafter::draft(const Batch& last_batch, std::span<const Reply> replies, int batch_size) {
  std::vector<int> depths;
  for (const Reply& reply : replies) depths.push_back(plan(reply, batch_size));
  if (head_cost_ > 0) run_head(last_batch, replies, depths);
}

// Chooses the faster source. Fills in the drafts of the n-gram lookup, or returns how many the head should make.
int Drafter::plan(const Reply& reply, int batch_size) const {
  Drafts& drafts = reply.drafts;
  const int max_drafts = std::min(drafting_.max_drafts, reply.budget);
  if (drafting_.always_max) {
    drafts.are_from_head = head_cost_ > 0;
    drafts.tokens.assign(drafts.are_from_head ? 0 : max_drafts, 0);
    return drafts.are_from_head ? max_drafts : 0;
  }
  const float share = 1 / static_cast<float>(batch_size);
  const DraftPlan plain{.time = row_cost_ + (1 - row_cost_) * share};
  const DraftPlan by_lookup =
      extend_plan(plain, max_drafts, row_cost_, [&](int ahead) { return drafts.lookup.acceptance(ahead); });
  const DraftPlan by_head = extend_plan(plain, head_cost_ > 0 ? max_drafts : 0, row_cost_ + head_cost_ * plain.time,
                                        [&](int /*ahead*/) { return drafts.head_acceptance; });
  drafts.tokens.clear();
  drafts.are_from_head = by_head.tokens / by_head.time > by_lookup.tokens / by_lookup.time;
  if (drafts.are_from_head) return by_head.depth;
  for (int ahead = 0; ahead < by_lookup.depth; ++ahead) {
    drafts.tokens.push_back(drafts.lookup.propose(reply.tokens, ahead));
  }
  if (drafts.head_acceptance < Drafts::head_prior) drafts.head_acceptance += 0.002F;  // so that the head is tried again
  return 0;
}

// The MTP head's input at a position is the model's hidden state there and the next token. The first pass has a row for
// each position that the model has just accepted; each later pass continues from the head's own hidden state and draft.
// The head samples with the Gumbel noise that the model will use, so above temperature 0 a draft is still accepted
// whenever the two distributions agree.
void Drafter::run_head(const Batch& last_batch, std::span<const Reply> replies, std::span<const int> depths) {
  const auto width = static_cast<size_t>(engine_.model().width());
  Batch batch{last_batch.role};
  std::vector<float> states;
  std::vector<size_t> requesters;  // by output
  const auto append = [&](size_t index, int position, std::span<const int32_t> tokens, std::span<const float> rows) {
    const Reply& reply = replies[index];
    const int count = static_cast<int>(tokens.size());
    const bool is_new = position + count > reply.sequence.length();
    const std::span<State* const> pages =
        is_new ? reply.sequence.peek(position + count - reply.sequence.length()).pages : reply.sequence.pages();
    batch.spans.push_back({.rows = count, .position = position, .pages = pages, .images = last_batch.spans[index].images});
    batch.tokens.insert(batch.tokens.end(), tokens.begin(), tokens.end());
    states.insert(states.end(), rows.begin(), rows.begin() + count * width);
    if (std::ssize(reply.drafts.tokens) >= depths[index]) return;
    batch.outputs.push_back(static_cast<int32_t>(batch.tokens.size()) - 1);
    batch.sampling.push_back(reply.sampler.next(reply.drafts.tokens));
    batch.sampling.back().alternatives = 0;
    requesters.push_back(index);
  };

  std::span<const float> rows = engine_.final_states();
  for (size_t index = 0; index < replies.size(); ++index) {
    const Span& span = last_batch.spans[index];
    const std::span<const int32_t> following = replies[index].tokens.subspan(span.position + 1);
    const size_t accepted = std::min(following.size(), static_cast<size_t>(span.rows));
    if (accepted > 0) append(index, span.position, following.first(accepted), rows);
    rows = rows.subspan(span.rows * width);
  }
  while (!batch.spans.empty()) {
    const Engine::Guesses guesses = engine_.run_draft_head(batch, states);
    const std::vector<size_t> asked = std::exchange(requesters, {});
    batch = {Role::decode};
    states.clear();
    for (size_t output = 0; output < asked.size(); ++output) {
      const Reply& reply = replies[asked[output]];
      const int32_t token = guesses.tokens[output].token;
      if (token < 0) continue;
      reply.drafts.tokens.push_back(token);
      if (std::ssize(reply.drafts.tokens) == depths[asked[output]]) continue;
      const auto position = static_cast<int>(reply.tokens.size() + reply.drafts.tokens.size()) - 2;
      append(asked[output], position, {&token, 1}, guesses.states.subspan(output * width));
    }
  }
}

}  // namespace silt
