// Logistic regression by preconditioned nonlinear conjugate gradients (Polak-Ribiere), with Newton's line search.
#pragma once

#include <functional>

#include "tensor/matrix.h"

namespace silt {

// A row costs weight * log(1 + exp(-sign * (w . row + offset))).
struct Label {
  float sign = -1;
  float weight = 1;
  float offset = 0;
};

class LogisticFit {
 public:
  // Multiplies by the covariance of the weights' Gaussian prior, which is also the preconditioner.
  using Prior = std::function<std::vector<float>(std::span<const float>)>;

  LogisticFit(int width, Prior prior) : prior_(std::move(prior)), rows_{width}, weights_(width), pull_(width) {}

  void add(const HostTensor& half_rows, int64_t row, Label label);
  std::span<Label> labels() { return labels_; }

  // Goes on from the weights that it has.
  void improve(int iterations);
  const std::vector<float>& weights() const { return weights_; }

 private:
  float step_size(std::span<const float> scores, std::span<const float> changes, float slope, float curvature) const;

  Prior prior_;
  Matrix rows_;
  std::vector<Label> labels_;
  std::vector<float> weights_;
  std::vector<float> pull_;  // the prior's gradient, kept in step so that its covariance is never inverted
};

}  // namespace silt
