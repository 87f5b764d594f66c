#include "pocket/pocket.h"

#include <algorithm>
#include <cmath>
#include <tuple>

namespace silt {
namespace {

// Values in lower layers learn slowly. There must be a layer above, to read them, and if the model has two layers of
// attention, then two of those.
int value_layer(const Model& model) {
  const auto layers = static_cast<int>(model.layers().size());
  std::vector<int> attending;
  for (int at = 0; at < layers; ++at) {
    if (std::holds_alternative<AttentionBlock>(model.layers()[at].mixer)) attending.push_back(at);
  }
  const int reader = attending.size() > 1 ? attending[attending.size() - 2] : layers - 1;
  return std::min((layers * 38 + 50) / 100, reader - 1);
}

}  // namespace

std::vector<Fact> PocketContents::facts() const {
  std::vector<Fact> all;
  for (const auto& [name, group] : groups) all.insert(all.end(), group.facts.begin(), group.facts.end());
  static const Origin none;
  std::ranges::sort(all, {}, [](const Fact& fact) {
    const Origin& origin = fact.origins.empty() ? none : fact.origins.front();
    return std::tie(origin.source, origin.line, fact.date, fact.id);
  });
  return all;
}

std::vector<Fact> PocketContents::facts_and_waiting() const {
  std::vector<Fact> all = facts();
  all.insert(all.end(), waiting.begin(), waiting.end());
  return all;
}

NeuronRows PocketContents::stored_neurons(int slot) const {
  NeuronRows all;
  for (const auto& [name, group] : groups) all.append(group.neurons[slot]);
  return all;
}

// A correction for multiple comparisons. Stray openings fall about threefold with each logit.
NeuronRows PocketContents::neurons(int slot) const {
  constexpr float uncorrected_routers = 32;
  constexpr float logits_per_nat = 0.35F;
  const auto has_router = [](const Group& group) {
    return !group.is_frozen() && !group.neurons[router_slot].gate.empty();
  };
  const auto routers =
      static_cast<float>(std::ranges::count_if(groups, [&](const auto& entry) { return has_router(entry.second); }));
  if (slot != router_slot || routers <= uncorrected_routers) return stored_neurons(slot);
  const float logits = logits_per_nat * std::log(routers / uncorrected_routers);
  NeuronRows all;
  for (const auto& [name, group] : groups) {
    NeuronRows router = group.neurons[router_slot];
    for (int at = 0; at < width && has_router(group); ++at) {
      const float shift = logits * (router.up[at] - router.up[width + at]);
      for (const int place : {at, width + at}) {
        router.gate[place] -= router_sharpness * shift;
        router.up[place] -= shift;
      }
    }
    all.append(router);
  }
  return all;
}

PocketContents empty_pocket(const Model& model) {
  return {model.fingerprint(), layers_up_to(value_layer(model)), model.width()};
}

// Routers lie at about a fifth of the depth. Lower down, the end of a turn knows less of what was asked; higher up, it
// knows less of the exact words, and depends more on the rest of the conversation.
PocketLayers layers_up_to(int value_layer) {
  const int last = std::max(value_layer, 1);
  return {last * 3 / 5, last};
}

std::array<HostTensor, 3> neuron_tensors(const NeuronRows& neurons, int width) {
  const std::vector<int64_t> shape{std::ssize(neurons.gate) / width, width};
  return {make_tensor("gate", shape, neurons.gate), make_tensor("up", shape, neurons.up),
          make_tensor("down", shape, neurons.down)};
}

PocketView load_pocket_view(Backend& backend, const PocketContents& pocket) {
  PocketView view;
  if (!pocket.groups.empty()) {
    NeuronRows all;
    for (int slot = 0; slot < pocket_layers; ++slot) {
      all.append(pocket.neurons(slot));
      view.bounds[slot + 1] = static_cast<int>(std::ssize(all.gate) / pocket.width);
    }
    const auto [gate, up, down] = neuron_tensors(all, pocket.width);
    view.neurons = backend.load_neurons(gate, up, down);
    view.layers = pocket.layers;
  }
  return view;
}

void publish_pocket(Engine& engine, const PocketContents& pocket) {
  engine.publish(load_pocket_view(engine.backend(), pocket));
}

}  // namespace silt
