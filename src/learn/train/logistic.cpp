#include "learn/train/logistic.h"

#include <algorithm>
#include <cmath>

namespace silt {
namespace {

// The probability of the wrong label.
float error_of(const Label& label, float score) { return 1 / (1 + std::exp(label.sign * (score + label.offset))); }

}  // namespace

void LogisticFit::add(const HostTensor& half_rows, int64_t row, Label label) {
  append_half_row(rows_, half_rows, row);
  labels_.push_back(label);
}

// The loss is convex along the line, so bisection can stand in whenever Newton's step leaves the bracket.
float LogisticFit::step_size(std::span<const float> scores, std::span<const float> changes, float slope,
                             float curvature) const {
  constexpr int steps = 8;
  double low = 0;
  double high = INFINITY;
  double size = 0;
  for (int step = 0; step < steps; ++step) {
    double first = slope + size * curvature;
    double second = curvature;
    for (size_t row = 0; row < scores.size(); ++row) {
      const double error = error_of(labels_[row], scores[row] + static_cast<float>(size) * changes[row]);
      first -= labels_[row].weight * labels_[row].sign * error * changes[row];
      second += labels_[row].weight * error * (1 - error) * changes[row] * changes[row];
    }
    (first < 0 ? low : high) = size;
    const double next = size - first / second;
    size = next >= low && next <= high ? next : (low + high) / 2;
  }
  return std::isfinite(size) ? static_cast<float>(size) : 0;
}

void LogisticFit::improve(int iterations) {
  constexpr float negligible = 1e-4F;
  std::vector<float> scores = dot_each(rows_, weights_);
  std::vector<float> direction(weights_.size());
  std::vector<float> pull_direction(weights_.size());
  std::vector<float> last_gradient(weights_.size());
  float last_norm = INFINITY;
  for (int iteration = 0; iteration < iterations; ++iteration) {
    std::vector<float> gradient = pull_;
    for (int row = 0; row < rows_.rows(); ++row) {
      const float error = labels_[row].weight * error_of(labels_[row], scores[row]);
      if (error > negligible) add_scaled(gradient, -labels_[row].sign * error, rows_.row(row));
    }
    const std::vector<float> natural = prior_(gradient);
    const float norm = dot(natural, gradient);
    if (!(norm > 0)) return;
    const float momentum = std::max(0.F, (norm - dot(natural, last_gradient)) / last_norm);
    direction = scaled(direction, momentum);
    pull_direction = scaled(pull_direction, momentum);
    add_scaled(direction, -1, natural);
    add_scaled(pull_direction, -1, gradient);
    last_gradient = std::move(gradient);
    last_norm = norm;

    const std::vector<float> changes = dot_each(rows_, direction);
    const float size = step_size(scores, changes, dot(pull_, direction), dot(pull_direction, direction));
    add_scaled(weights_, size, direction);
    add_scaled(pull_, size, pull_direction);
    add_scaled(scores, size, changes);
  }
}

}  // namespace silt
