// Continuous batching with chunked prefill: a chunk is piggybacked on a decode step over all running replies, or, where
// the backend cannot mix the two, alternates with it. With speculative decoding a step also samples after each draft,
// and accepts the drafts that match those samples.
//
// Requests start in order, each once the memory for its prompt is free. When growing replies run out, the prompt cache
// is evicted, and then the youngest reply is preempted: swapped out to the host, or else recomputed later.
#pragma once

#include <functional>
#include <limits>
#include <list>
#include <optional>

#include "engine/drafter.h"

namespace silt {

enum class Finish : uint8_t {
  stop,       // a stop token, which is no part of the reply
  length,     // max_tokens
  context,    // the context is full
  cancelled,  // on_token or is_wanted said so
  failed,     // the logits were not numbers
};

// Any callback may be left out.
struct Request {
  std::vector<int32_t> prompt;
  Sampling sampling;                                 // except for the token mask, which `allowed` gives
  int max_tokens = std::numeric_limits<int>::max();  // at least 1
  std::span<const int32_t> stop_tokens;
  PocketView pocket;
  PromptImages images;
  std::optional<Sequence> resume;  // the cached state of a proper prefix of the prompt
  std::vector<int> checkpoints;    // ascending prefix lengths at which to pass a snapshot to on_checkpoint

  std::function<void(Sequence)> on_checkpoint;
  std::function<bool()> is_wanted;  // asked before every batch
  std::function<bool()> is_ready;   // asked before every decode step; a reply that is not ready sits it out
  // The token mask of the sample after these drafts, valid until a token is known. An empty mask ends the drafts.
  std::function<std::span<const uint32_t>(std::span<const int32_t>)> allowed;
  std::function<void(std::vector<int32_t>&)> amend_drafts;  // may change them, but not add to them
  std::function<void(int drafted, int accepted)> on_verified;
  std::function<void(Sampled&)> amend;           // may replace a sampled token
  std::function<bool(const Sampled&)> on_token;  // returns whether to go on
  std::function<void(Sequence)> on_last_state;   // unless it failed; the reply's last token may not be in it
  std::function<void(Finish)> on_finish;
  std::function<void()> on_preempted;
};

class Scheduler {
 public:
  // Packing several prompts into a batch prefills faster. With `alone` it is done only where it changes no result.
  enum class Prompts : uint8_t { alone, packed };

  // Drafts as many tokens as the engine allows, except with packed prompts, whose replies already fill a step.
  explicit Scheduler(Engine& engine, Prompts prompts = Prompts::alone)
      : Scheduler(engine, Drafting{prompts == Prompts::alone ? engine.max_drafts() : 0}, prompts) {}
  Scheduler(Engine& engine, Drafting drafting, Prompts prompts = Prompts::alone)
      : engine_(engine), prompts_(prompts), drafter_(engine, drafting) {}

  // Fails if the prompt cannot be run.
  void add(Request request);

  // Holds the steps that running replies wait for to Interleaving::step_rows.
  void keep_steps_short() { keeps_steps_short_ = true; }

  // Runs one batch. Returns false if there was nothing to do.
  bool step();

  void run() {
    while (step()) {
    }
  }

 private:
  struct Job {
    std::vector<int32_t> tokens;  // the prompt, taken from the request, and then the reply
    Request request;
    Sequence sequence;
    Sampler sampler;
    ImageFeed images;
    int cached;  // the prefix that it resumed from
    Drafts drafts;
    int generated = 0;
    int recompute = 0;  // the tokens to prefill again, after a preemption that dropped the state
    std::optional<Finish> finish;

    int prefill_end() const { return generated == 0 ? static_cast<int>(tokens.size()) : recompute; }
    bool is_prefilling() const { return generated == 0 || sequence.length() < recompute; }
    int uncomputed() const { return static_cast<int>(tokens.size()) - sequence.length(); }

    // Checkpoints cut a prefill into stretches. These are of the current one.
    int stretch_end() const;
    int stretch_rows() const;
  };

  size_t bytes_wanted(const Job& job) const;
  size_t bytes_wanted() const;
  void admit();
  void make_room();
  void set_aside(Job& job);
  void retire();
  int prefill_budget(bool is_decoding) const;
  void schedule_prefill(int budget);
  void schedule_decode(int reserved_outputs);
  void append(Job& job, int count, bool sample);
  void plan_sampling(Job& job);
  void verify(Job& job, std::span<const Sampled> samples);
  void accept(Job& job, Sampled sampled);
  void draft();
  int max_decode_rows();

  Engine& engine_;
  Prompts prompts_;
  Drafter drafter_;
  bool keeps_steps_short_ = false;
  std::list<Job> waiting_;  // the preempted come first
  std::list<Job> jobs_;     // the oldest comes first
  Batch batch_;
  std::vector<Job*> scheduled_;  // by span
  std::vector<Job*> sampled_;    // those that sample
};

}  // namespace silt
