#include "learn/train/plateau.h"

#include <cmath>

#include "tensor/matrix.h"

namespace silt {

NeuronRows plateau(std::span<const float> gate, std::span<const float> bias, float slope_width, float sharpness) {
  NeuronRows neurons;
  for (const float step : {0.F, slope_width}) {
    std::vector<float> steep = scaled(gate, sharpness);
    add_scaled(steep, -sharpness * step, bias);
    neurons.append({steep, scaled(bias, 1 / (sharpness * slope_width)), {}});
  }
  return neurons;
}

void set_value(NeuronRows& neurons, std::span<const float> value) {
  neurons.down.assign(value.begin(), value.end());
  neurons.append({{}, {}, scaled(value, -1)});
}

float height(const NeuronRows& neurons, std::span<const float> input) {
  const auto silu = [](float x) { return x / (1 + std::exp(-x)); };
  const std::span<const float> gates = neurons.gate;
  const float opened = silu(dot(gates.first(input.size()), input)) - silu(dot(gates.last(input.size()), input));
  return opened * dot(std::span(neurons.up).first(input.size()), input);
}

}  // namespace silt
