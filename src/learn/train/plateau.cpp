#include "learn/train/plateau.h"

#include <cmath>

#include "tensor/matrix.h"

namespace silt {

NeuronRows plateau(std::span<const float> gate, std::span<const float> bias, float slope_width, float sharpness,
                   float tilt) {
  NeuronRows neurons;
  for (const float step : {0.F, slope_width}) {
    std::vector<float> steep = scaled(gate, sharpness);
    add_scaled(steep, -sharpness * step, bias);
    neurons.append({steep, scaled(bias, (step > 0 ? 1 - tilt : 1) / (sharpness * slope_width)), {}});
  }
  return neurons;
}

void set_value(NeuronRows& neurons, std::span<const float> value) {
  neurons.down.assign(value.begin(), value.end());
  neurons.append({{}, {}, scaled(value, -1)});
}

float height(const NeuronRows& neurons, std::span<const float> input) {
  const auto silu = [](float x) { return x / (1 + std::exp(-x)); };
  const auto activation = [&](size_t first) {
    return silu(dot(std::span(neurons.gate).subspan(first, input.size()), input)) *
           dot(std::span(neurons.up).subspan(first, input.size()), input);
  };
  return activation(0) - activation(input.size());
}

}  // namespace silt
