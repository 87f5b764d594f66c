#include "learn/train/router.h"

#include <gtest/gtest.h>

#include "base/random.h"

namespace silt {
namespace {

// A row's first column marks the end of a turn, its second any other token, and its third holds the topic.
constexpr int made_up_width = 32;

std::vector<float> axis(int column) {
  std::vector<float> direction(made_up_width);
  direction[column] = 1;
  return direction;
}

HostTensor made_up_rows(int count, int kind, float topic, Random& random, float spread = 1) {
  Matrix rows{made_up_width};
  for (int done = 0; done < count; ++done) {
    std::vector<float> row = axis(kind);
    for (float& value : std::span(row).subspan(2)) value = spread * (random.fraction() - 0.5F);
    row[2] += topic;
    rows.append(row);
  }
  return to_half_rows("", rows);
}

TEST(Router, StaysShutOnWordsThatAreMoreOnItsTopicThanAnyItSaw) {
  Random random(1);
  Background background;
  BackgroundRows& seen = background.layers[router_slot];
  seen.turn_ends = made_up_rows(1000, 0, 0, random);
  seen.words = made_up_rows(1000, 1, 0, random, 8);
  seen.openings = {made_up_width, axis(1)};
  seen.prior = {{made_up_width, std::vector<float>(size_t{made_up_width} * made_up_width)}, axis(0), axis(0), axis(1)};
  add_to_diagonal(seen.prior.inverse_moment, 12);
  background.other_ends = made_up_rows(50, 0, 0, random);
  const RouterRows rows{made_up_rows(32, 0, 1.5F, random), made_up_rows(200, 0, 1.5F, random),
                        made_up_rows(0, 0, 0, random), made_up_rows(50, 1, 0, random)};

  const std::vector<float> weights = fit_router(background, Trigger::turn_end, rows, {}).weights;
  EXPECT_GT(std::ranges::min(dot_each(made_up_rows(100, 0, 1.5F, random), weights)), 0);
  EXPECT_LT(std::ranges::max(dot_each(made_up_rows(100, 1, 13, random), weights)), 0);
}

}  // namespace
}  // namespace silt
