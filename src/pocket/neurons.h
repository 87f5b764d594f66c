// A subject's two neurons. They open at two scores of its key and pull opposite ways, which makes a plateau: what they
// add does not depend on the wording.
#pragma once

#include <span>

#include "pocket/fact.h"

namespace silt {

inline constexpr float opening_score = 0.7F;

// Sets the gate and up rows. The unit stands in for a bias.
void set_key(Subject& subject, std::span<const float> key, std::span<const float> unit);
void set_gates(Subject& subject, std::span<const float> key);  // for a key that was fitted again
void set_value(Subject& subject, std::span<const float> value);

// How much of the value the two neurons add for this input: near 0 or near 1, but for a narrow slope.
float activation(const Subject& subject, std::span<const float> input);

}  // namespace silt
