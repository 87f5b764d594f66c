// Two steep SwiGLU neurons whose difference is a step: nothing while a gate is below 0, and a whole value soon above.
#pragma once

#include "pocket/fact.h"

namespace silt {

// `bias` scores about 1 on every row, and the step is complete when the gate reaches `slope_width`. Past that it goes
// on rising at `tilt` times the slope, which keeps it above the rounding errors of the two neurons. They have no `down`
// yet.
NeuronRows plateau(std::span<const float> gate, std::span<const float> bias, float slope_width, float sharpness,
                   float tilt = 0);

void set_value(NeuronRows& neurons, std::span<const float> value);

// How much of the value is added for this input.
float height(const NeuronRows& neurons, std::span<const float> input);

}  // namespace silt
