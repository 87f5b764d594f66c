// A selector is the gate of a group's value. It opens where the group's marker outweighs all other markers together,
// so at most one value is added at a token, and two passages never blend.
#pragma once

#include "learn/train/background.h"

namespace silt {

struct Selector {
  std::vector<float> marker;  // what its router adds for one length of the residual
  std::vector<float> gate;    // above 0 where it is open
};

// From the groups' facts alone. A subject needs none, and gets an empty one.
std::vector<Selector> fit_selectors(ModelRunner& runner, const Background& background, std::span<const Group> groups);

// Two neurons make a steep step of the gate, since a part of a value would garble its passage.
NeuronRows selector_neurons(const Background& background, const Selector& selector);

}  // namespace silt
