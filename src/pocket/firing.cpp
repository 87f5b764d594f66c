#include "pocket/firing.h"

#include <algorithm>
#include <cmath>

namespace silt {
namespace {

// A passage's value is hundreds of times longer than the residual, so a small share of it already steers the reply.
constexpr float min_firing = 0.01F;
constexpr int max_probe_rows = 256;  // keeps its program small beside the serving one

// The value is what the first neuron adds, and the others add multiples of it.
float firing_strength(const NeuronRows& neurons, const Matrix& inputs) {
  const size_t width = inputs.columns;
  const auto row = [&](const std::vector<float>& rows, size_t at) {
    return std::span(rows).subspan(at * width, width);
  };
  std::vector<float> shares(inputs.rows());
  for (size_t neuron = 0; neuron < neurons.gate.size() / width; ++neuron) {
    const std::span<const float> value = row(neurons.down, 0);
    const float multiple = dot(row(neurons.down, neuron), value) / dot(value, value);
    const std::vector<float> gates = dot_each(inputs, row(neurons.gate, neuron));
    const std::vector<float> ups = dot_each(inputs, row(neurons.up, neuron));
    for (size_t at = 0; at < shares.size(); ++at)
      shares[at] += gates[at] / (1 + std::exp(-gates[at])) * ups[at] * multiple;
  }
  return shares.empty() ? 0 : std::ranges::max(shares);
}

}  // namespace

FiringProbe::FiringProbe(Engine& engine, PocketView pocket, std::vector<int32_t> tokens, PromptImages images, int first,
                         std::optional<Sequence> resume)
    : encoder_(engine.images()),
      pocket_(std::move(pocket)),
      tokens_(std::move(tokens)),
      images_(std::move(images)),
      first_(first),
      batch_rows_(std::min({max_probe_rows, engine.capacity().tokens,
                            engine.interleaving().value_or(Interleaving{max_probe_rows}).step_rows})),
      state_(resume ? std::move(*resume) : engine.new_sequence()),
      inputs_{engine.model().width()} {
  const Model& model = engine.model();
  Graph graph;
  LayerValues values{.out = model.embed(graph)};
  for (int layer = 0; layer <= pocket_.layers[value_slot]; ++layer) {
    Widening widening;
    for (int slot = 0; slot < value_slot; ++slot) {
      if (pocket_.layers[slot] == layer) widening = {pocket_.bounds[slot + 1] - pocket_.bounds[slot], slot};
    }
    values = model.run_layer(graph, values.out, layer, widening);
  }
  watched_ = graph.result(graph.select(values.mlp_input));
  program_ = engine.backend().compile(graph, {batch_rows_, batch_rows_});
}

bool FiringProbe::step() {
  const int done = state_.length();
  const int rows = std::min(batch_rows_, static_cast<int>(tokens_.size()) - done);
  Batch batch{.spans = {state_.extend(rows)}, .tokens = {tokens_.begin() + done, tokens_.begin() + done + rows}};
  batch.spans.front().pocket = pocket_.ranges();
  images_.fill(batch, encoder_);
  for (int row = std::max(first_ - done, 0); row < rows; ++row) batch.outputs.push_back(row);
  program_->submit(batch);
  if (!batch.outputs.empty()) inputs_.append(program_->read(watched_));
  return done + rows < std::ssize(tokens_);
}

std::vector<Firing> find_firings(const PocketContents& pocket, const Matrix& inputs) {
  std::vector<Firing> firings;
  for (const auto& [name, group] : pocket.groups) {
    const float strength = firing_strength(group.neurons[value_slot], inputs);
    if (strength >= min_firing) firings.push_back({&group, strength});
  }
  return firings;
}

}  // namespace silt
