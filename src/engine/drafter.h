// Speculative decoding: proposes draft tokens by n-gram lookup or a draft network. The next step verifies them, so they
// change only how many tokens a step yields, never the reply.
#pragma once

#include "engine/engine.h"
#include "engine/ngram_lookup.h"
#include "engine/sampler.h"

namespace silt {

struct Drafting {
  int max_drafts = 0;  // per step
  // The rest is for measuring and testing.
  bool uses_network = true;  // if there is one. Otherwise its KV cache is not filled, so later drafts are poor.
  bool always_max = false;
};

// One reply's pending drafts, and its running acceptance rates.
struct Drafts {
  static constexpr float network_prior = 0.7F;

  std::vector<int32_t> tokens;
  bool are_from_network = false;
  float network_acceptance = network_prior;
  NgramLookup lookup;
};

class Drafter {
 public:
  struct Reply {
    Sequence& sequence;
    std::span<const int32_t> tokens;  // the prompt's too
    Sampler& sampler;
    Drafts& drafts;
    int budget;  // of draft tokens; 0 during prefill and after the end
  };

  Drafter(Engine& engine, Drafting drafting);

  bool is_on() const { return drafting_.max_drafts > 0; }
  int max_drafts() const { return drafting_.max_drafts; }

  // Call after each batch of the engine, before any of its sequences is forked. `replies` are by span, and `batch_size`
  // is the number of replies in the next step.
  void draft(const Batch& last_batch, std::span<const Reply> replies, int batch_size);

 private:
  int plan(const Reply& reply, int batch_size) const;
  void run_network(const Batch& last_batch, std::span<const Reply> replies, std::span<const int> depths);

  Engine& engine_;
  Drafting drafting_;
  float row_cost_;          // both as fractions of a one-row decode step
  float network_cost_ = 0;  // 0 without a network
};

}  // namespace silt
