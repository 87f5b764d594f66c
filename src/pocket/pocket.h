// A model's facts with their neurons, and how those reach an engine.
#pragma once

#include <map>
#include <set>

#include "engine/engine.h"
#include "pocket/fact.h"

namespace silt {

inline constexpr size_t max_facts = 20'000;

struct PocketContents {
  uint64_t fingerprint = 0;  // of the base weights
  PocketLayers layers{};
  int width = 0;
  std::map<std::string, Group> groups;  // by group_name(), which is also the order of the neurons
  std::vector<Fact> waiting;            // facts without neurons, which the next lesson trains
  std::set<std::string> missed;         // ids of waiting facts that these weights failed to learn

  std::vector<Fact> facts() const;  // of the groups, by source and line
  std::vector<Fact> facts_and_waiting() const;
  NeuronRows stored_neurons(int slot) const;

  // As they run. Every router may open by mistake, so in a large pocket all of them ask for a higher score.
  NeuronRows neurons(int slot) const;
  bool operator==(const PocketContents&) const = default;
};

PocketContents empty_pocket(const Model& model);

// The layers of a pocket whose values lie in this one, or as near to it as leaves room for the routers.
PocketLayers layers_up_to(int value_layer);

// "gate", "up" and "down", in F32.
std::array<HostTensor, 3> neuron_tensors(const NeuronRows& neurons, int width);

PocketView load_pocket_view(Backend& backend, const PocketContents& pocket);

// Makes these the neurons that new replies use.
void publish_pocket(Engine& engine, const PocketContents& pocket);

}  // namespace silt
