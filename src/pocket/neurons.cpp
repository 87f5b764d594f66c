#include "pocket/neurons.h"

#include <cmath>

#include "tensor/matrix.h"

namespace silt {
namespace {

constexpr float slope_width = 0.1F;
constexpr float sharpness = 100;

float silu(float x) { return x / (1 + std::exp(-x)); }

}  // namespace

void set_key(Subject& subject, std::span<const float> key, std::span<const float> unit) {
  subject.key.assign(key.begin(), key.end());
  subject.up.assign(unit.begin(), unit.end());
  subject.up.insert(subject.up.end(), unit.begin(), unit.end());
  set_gates(subject, key);
}

void set_gates(Subject& subject, std::span<const float> key) {
  subject.gate.clear();
  for (const float threshold : {opening_score, opening_score + slope_width}) {
    for (size_t at = 0; at < key.size(); ++at) {
      subject.gate.push_back(sharpness * (key[at] - threshold * subject.up[at]));
    }
  }
}

void set_value(Subject& subject, std::span<const float> value) {
  subject.down.clear();
  for (const float sign : {1.F, -1.F}) {
    for (const float element : value) subject.down.push_back(sign * element / (sharpness * slope_width));
  }
}

float activation(const Subject& subject, std::span<const float> input) {
  const std::span<const float> gates = subject.gate;
  const float opened = silu(dot(gates.first(input.size()), input)) - silu(dot(gates.last(input.size()), input));
  return opened * dot(std::span(subject.up).first(input.size()), input) / (sharpness * slope_width);
}

}  // namespace silt
