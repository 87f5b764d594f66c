#include "pocket/pocket.h"

#include <gtest/gtest.h>

#include <cmath>

namespace silt {
namespace {

// Routers whose weights are (1, 0), beside a bias direction of (0, 1).
PocketContents with_routers(int count) {
  PocketContents pocket{.width = 2};
  for (int at = 0; at < count; ++at) {
    Group& group = pocket.groups[std::to_string(at)];
    group.centroid = {1, 0};
    group.neurons[router_slot] = {
        {router_sharpness, 0, router_sharpness, -router_sharpness}, {1, 0, 1, -1}, {1, 1, 1, 1}};
  }
  return pocket;
}

TEST(Pocket, AFewRoutersRunAsTheyAreStored) {
  const PocketContents pocket = with_routers(32);
  EXPECT_EQ(pocket.neurons(router_slot), pocket.stored_neurons(router_slot));
}

TEST(Pocket, ManyRoutersAskForAHigherScore) {
  const NeuronRows running = with_routers(320).neurons(router_slot);
  const float logits = 0.35F * std::log(10.F);
  EXPECT_FLOAT_EQ(running.gate[0], router_sharpness);
  EXPECT_NEAR(running.gate[1], -logits * router_sharpness, 1e-4);
  EXPECT_NEAR(running.up[1], -logits, 1e-6);
  EXPECT_NEAR(running.gate[3], -(1 + logits) * router_sharpness, 1e-4);
  EXPECT_NEAR(running.up[3], -1 - logits, 1e-6);
}

}  // namespace
}  // namespace silt
