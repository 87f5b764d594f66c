#include "engine/engine.h"

#include <algorithm>

#include "base/error.h"

namespace silt {

Engine::Engine(const ModelFile& file, std::unique_ptr<Backend> backend, int context)
    : backend_(std::move(backend)),
      model_(file, backend_.get()),
      context_(context > 0 ? context : model_.context()),
      vocabulary_(model_.vocabulary()),
      capacity_{backend_->batch_sizes().prefill, backend_->batch_sizes().decode} {}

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

void Engine::reserve_pocket(int layer, int neurons) {
  constexpr int step = 256;  // so that teaching seldom compiles
  if (layer == pocket_layer_ && neurons <= pocket_capacity_) return;
  pocket_layer_ = layer;
  pocket_capacity_ = std::max(pocket_capacity_, (neurons + step - 1) / step * step);
  program_.reset();
}

void Engine::publish(int layer, std::shared_ptr<const Neurons> neurons) {
  const int count = neurons ? neurons->count : 0;
  if (count > 0) reserve_pocket(layer, count);
  pocket_ = {std::move(neurons), 0, count};
}

void Engine::compile() {
  Graph graph;
  Value x = model_.embed(graph);
  for (int index = 0; index < std::ssize(model_.layers()); ++index) {
    x = model_.run_layer(graph, x, index, index == pocket_layer_ ? pocket_capacity_ : 0).out;
  }
  logits_ = graph.result(model_.head(graph, x));
  graph.sample(logits_, vocabulary_);
  program_ = backend_->compile(graph, capacity_);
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
         context_ < model_.context() ? " or raise --context" : "");
  }
  for (const int32_t token : tokens) {
    if (token < 0 || token >= model_.vocabulary()) {
      fail("token {} is outside the model's vocabulary of {}", token, model_.vocabulary());
    }
  }
}

}  // namespace silt
