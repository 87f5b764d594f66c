// A model on a device, compiled for serving.
#pragma once

#include <memory>

#include "engine/image_encoder.h"
#include "engine/sequence.h"
#include "models/draft_network.h"

namespace silt {

using PocketLayers = std::array<int, pocket_layers>;  // ascending

// Taught neurons that a reply sees, kept alive for as long as it does. The default is none.
struct PocketView {
  std::shared_ptr<const Neurons> neurons;
  std::array<int, pocket_layers + 1> bounds{};  // where each layer's neurons begin, and where the last end
  PocketLayers layers{};                        // one batch can mix the pockets that agree in these

  NeuronRanges ranges() const {
    NeuronRanges ranges;
    for (int slot = 0; slot < pocket_layers; ++slot) ranges[slot] = {neurons.get(), bounds[slot], bounds[slot + 1]};
    return ranges;
  }
  bool operator==(const PocketView&) const = default;
};

class Engine {
 public:
  // The file must outlive the engine. The default budget limits nothing.
  Engine(const ModelFile& file, std::unique_ptr<Backend> backend, MemoryBudget budget = {});

  BudgetedBackend& backend() { return *backend_; }
  const MemoryBudget& budget() const { return backend_->budget(); }
  const Model& model() const { return model_; }
  ImageEncoder& images() { return images_; }
  int context() const { return context_; }  // the longest sequence that the model and the budget allow
  const StateShape& state() const { return draft_network_ ? draft_network_->state() : model_.state(); }
  Sequence new_sequence() { return {*backend_, state()}; }

  // The most drafts in a step of a reply. It stays 0 on a backend that could not take them back.
  int max_drafts() const { return max_drafts_; }
  void allow_drafts(int most);

  // Before any sequence is made, and before allow_drafts(). Fails, and changes nothing, if it cannot be used.
  void add_draft_network();
  const DraftNetwork* draft_network() const { return draft_network_.get(); }

  int vocabulary() const { return vocabulary_; }  // the tokens that may be sampled
  Capacity capacity() const { return capacity_; }
  const std::optional<Interleaving>& interleaving() const { return interleaving_; }

  // Each of these compiles the serving program again if it changes anything. Sequences stay valid.
  void limit_vocabulary(int tokens);
  void reserve_outputs(int rows);                 // as far as a batch has rows
  void reserve_pocket(const PocketView& pocket);  // until it is called, the graph has no pocket

  // The version of the pocket that new replies should use. State that was computed with another one is stale.
  const PocketView& pocket() const { return pocket_; }
  void publish(PocketView pocket);

  // Submits a batch to the serving program. Returns a token for each output if the batch asks for them.
  std::span<const Sampled> run(const Batch& batch);

  // Of the last batch's outputs.
  std::span<const float> logits() { return program_->read(logits_); }

  // These need a draft network. final_states() is what an MTP head reads of each row of the last batch.
  struct Guesses {
    std::vector<Sampled> tokens;  // both by output
    std::span<const float> states;
  };
  std::span<const float> final_states() { return program_->read(final_states_); }
  Guesses run_draft_network(Batch batch, std::span<const float> states);
  std::span<const float> draft_logits() { return draft_program_->read(draft_values_.logits); }

  // Fails, naming the cause, unless there are tokens, the model has them all, and they fit the context.
  void check_tokens(std::span<const int32_t> tokens) const;

 private:
  void compile();
  void compile_draft_network();

  std::unique_ptr<BudgetedBackend> backend_;
  Model model_;
  ImageEncoder images_;
  int context_;
  int vocabulary_;
  Capacity capacity_;
  std::optional<Interleaving> interleaving_;
  PocketLayers pocket_layers_{};
  std::array<int, pocket_layers> pocket_capacities_{};
  PocketView pocket_;
  Value logits_;
  std::unique_ptr<Program> program_;  // compiled on first use

  int max_drafts_ = 0;
  std::unique_ptr<DraftNetwork> draft_network_;
  Value final_states_;
  DraftNetwork::Values draft_values_;
  std::unique_ptr<Program> draft_program_;
};

}  // namespace silt
