#include "learn/train/logistic.h"

#include <gtest/gtest.h>

#include <cmath>

#include "base/random.h"

namespace silt {
namespace {

TEST(Logistic, FindsWhereTheGradientVanishes) {
  constexpr int width = 32;
  constexpr float variance = 0.5F;
  Random random(3);
  Matrix drawn{width};
  for (int count = 0; count < 200 * width; ++count) drawn.values.push_back(4 * random.fraction() - 2);
  const HostTensor rows = to_half_rows("rows", drawn);
  LogisticFit fit(width, [&](std::span<const float> gradient) { return scaled(gradient, variance); });
  Matrix rounded{width};
  for (int row = 0; row < drawn.rows(); ++row) {
    append_half_row(rounded, rows, row);
    fit.add(rows, row, {drawn.row(row)[0] + random.fraction() > 0 ? 1.F : -1.F, 1 + random.fraction(), -0.5F});
  }
  fit.improve(60);

  std::vector<float> gradient = scaled(fit.weights(), 1 / variance);
  for (int row = 0; row < rounded.rows(); ++row) {
    const auto [sign, weight, offset] = fit.labels()[row];
    add_scaled(gradient, -sign * weight / (1 + std::exp(sign * (dot(fit.weights(), rounded.row(row)) + offset))),
               rounded.row(row));
  }
  EXPECT_GT(fit.weights()[0], 2);
  EXPECT_LT(root_mean_square(gradient), 0.01F);
}

}  // namespace
}  // namespace silt
