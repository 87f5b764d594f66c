// Chooses the tokens that a reply's next step checks beside its own: from a repetition, or from the model's draft head.
// They change no reply, only how many of its tokens a step yields.
#pragma once

#include "engine/engine.h"
#include "engine/ngram_lookup.h"
#include "engine/sampler.h"

namespace silt {

struct Drafting {
  int max_drafts = 0;  // drafts in a step
  // The rest is for measuring and testing.
  bool uses_head = true;  // if there is one. Without it the head's keys go unwritten, so its later drafts are poor.
  bool always_max = false;
};

// One reply's drafts, and how its earlier ones fared.
struct Drafts {
  static constexpr float head_prior = 0.7F;

  std::vector<int32_t> tokens;
  bool are_from_head = false;
  float head_acceptance = head_prior;
  NgramLookup lookup;
};

class Drafter {
 public:
  struct Reply {
    Sequence& sequence;
    std::span<const int32_t> tokens;  // the prompt's too
    Sampler& sampler;
    Drafts& drafts;
    int budget;  // for drafts; 0 if it is reading or has ended
  };

  Drafter(Engine& engine, Drafting drafting);

  bool is_on() const { return drafting_.max_drafts > 0; }

  // Follows each batch of the engine, before any of its sequences is forked. `replies` are by span, and `batch_size` is
  // how many replies the next step will have.
  void draft(const Batch& last_batch, std::span<const Reply> replies, int batch_size);

 private:
  int plan(const Reply& reply, int batch_size) const;
  void run_head(const Batch& last_batch, std::span<const Reply> replies, std::span<const int> depths);

  Engine& engine_;
  Drafting drafting_;
  float row_cost_;       // these two in steps of one row
  float head_cost_ = 0;  // 0 without a head
};

}  // namespace silt
