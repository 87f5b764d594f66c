#include "engine/engine.h"

#include <algorithm>

#include "base/error.h"

namespace silt {

Engine::Engine(const ModelFile& file, std::unique_ptr<Backend> backend, MemoryBudget budget)
    : backend_(std::make_unique<BudgetedBackend>(std::move(backend), std::move(budget))),
      model_(file, backend_.get()),
      images_(model_, *backend_),
      context_(std::min(backend_->budget().context, model_.context())),
      vocabulary_(model_.vocabulary()),
      capacity_{backend_->batch_sizes().prefill, backend_->batch_sizes().decode} {
  const Graph graph = forward_graph(model_);
  interleaving_ = backend_->interleaving(graph);
  if (const size_t bytes = backend_->budget().expert_cache; bytes > 0) backend_->cache_experts(graph, bytes);
}

void Engine::allow_drafts(int most) {
  max_drafts_ = state().recurrent == 0 || backend_->traits().supports_rollback ? most : 0;
}

// It is never offloaded, though its tensors may have the names of some that are.
void Engine::add_draft_network() {
  draft_network_ = load_draft_network(model_, &backend_->device());
  program_.reset();
}

void Engine::limit_vocabulary(int tokens) {
  if (tokens >= vocabulary_) return;
  vocabulary_ = tokens;
  program_.reset();
}

void Engine::reserve_outputs(int rows) {
  if (std::min(rows, capacity_.tokens) <= capacity_.outputs) return;
  capacity_.outputs = std::min(rows, capacity_.tokens);
  program_.reset();
}

void Engine::reserve_pocket(const PocketView& pocket) {
  const PocketLayers& layers = pocket.layers;
  constexpr int step = 256;  // so that teaching seldom compiles
  for (int slot = 0; slot < pocket_layers; ++slot) {
    const int neurons = pocket.bounds[slot + 1] - pocket.bounds[slot];
    if (neurons == 0 || (layers[slot] == pocket_layers_[slot] && neurons <= pocket_capacities_[slot])) continue;
    pocket_layers_[slot] = layers[slot];
    pocket_capacities_[slot] = std::max(pocket_capacities_[slot], (neurons + step - 1) / step * step);
    program_.reset();
  }
}

void Engine::publish(PocketView pocket) {
  reserve_pocket(pocket);
  pocket_ = std::move(pocket);
}

void Engine::compile() {
  Graph graph;
  Value x = model_.embed(graph);
  for (int index = 0; index < std::ssize(model_.layers()); ++index) {
    Widening widening;
    for (int slot = 0; slot < pocket_layers; ++slot) {
      if (pocket_layers_[slot] == index && pocket_capacities_[slot] > 0) widening = {pocket_capacities_[slot], slot};
    }
    x = model_.run_layer(graph, x, index, widening).out;
  }
  logits_ = graph.result(model_.head(graph, x));
  graph.sample(logits_, vocabulary_);
  if (draft_network_) {
    if (draft_network_->input_width() > 0) final_states_ = graph.result(draft_network_->hidden_state(graph, x));
    graph.state = state();
    compile_draft_network();
  }
  program_ = backend_->compile_serving(graph, capacity_);
}

void Engine::compile_draft_network() {
  Graph graph;
  draft_values_ = draft_network_->forward(graph);
  if (draft_values_.state) graph.result(draft_values_.state);
  graph.sample(graph.result(draft_values_.logits), std::min(vocabulary_, draft_network_->vocabulary()));
  draft_program_.reset();  // so that the two are never in memory together
  draft_program_ = backend_->compile_serving(graph, capacity_);
}

// A draft model may lack the model's last few tokens. It then sees another for them, and has no penalties.
Engine::Guesses Engine::run_draft_network(Batch batch, std::span<const float> states) {
  const int known = draft_network_->vocabulary();
  for (int32_t& token : batch.tokens) token = std::min(token, known - 1);
  for (Sampling& sampling : batch.sampling)
    sampling.seen = sampling.seen.first(known < vocabulary_ ? 0 : sampling.seen.size());
  if (draft_values_.input) draft_program_->write(draft_values_.input, states);
  draft_program_->submit(batch);
  if (batch.sampling.empty()) return {};
  const std::span<const Sampled> tokens = draft_program_->sampled();
  return {{tokens.begin(), tokens.end()},
          draft_values_.state ? draft_program_->read(draft_values_.state) : std::span<const float>()};
}

std::span<const Sampled> Engine::run(const Batch& batch) {
  if (!program_) compile();
  program_->submit(batch);
  return batch.sampling.empty() ? std::span<const Sampled>{} : program_->sampled();
}

void Engine::check_tokens(std::span<const int32_t> tokens) const {
  if (tokens.empty()) fail("the prompt is empty");
  if (std::ssize(tokens) > context_) {
    fail("the prompt has {} tokens, but the context holds {}; shorten it{}", tokens.size(), context_,
         context_ == model_.context() ? ""
         : budget().is_context_final  ? " or give the model more memory"
                                      : " or raise --context");
  }
  for (const int32_t token : tokens) {
    if (token < 0 || token >= model_.vocabulary()) {
      fail("token {} is outside the model's vocabulary of {}", token, model_.vocabulary());
    }
  }
}

}  // namespace silt
