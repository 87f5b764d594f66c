#include "learn/train/marker.h"

#include <cmath>

#include "learn/common/recipe.h"
#include "tensor/matrix.h"

namespace silt {
namespace {

std::vector<float> random_signs(uint64_t seed, int width) {
  Random random(seed);
  std::vector<float> signs(width, 1 / std::sqrt(static_cast<float>(width)));
  for (float& sign : signs) sign *= random.chance(0.5F) ? 1.F : -1.F;
  return signs;
}

}  // namespace

std::vector<float> tally_direction(int width) { return random_signs(hash("tally"), width); }

std::vector<float> marker_code(uint64_t seed, int width) {
  std::vector<float> code = random_signs(hash("code", seed), width);
  const std::vector<float> tally = tally_direction(width);
  add_scaled(code, -dot(code, tally), tally);
  return code;
}

std::vector<float> marker_direction(uint64_t seed, std::span<const float> neutral) {
  const auto width = static_cast<int>(neutral.size());
  std::vector<float> direction = marker_code(seed, width);
  add_scaled(direction, recipe::tally_share, tally_direction(width));
  add_scaled(direction, recipe::neutral_share, neutral);
  return direction;
}

float random_marker_length(Random& random) {
  constexpr float shortest = 0.08F;
  constexpr float longest = 40;
  return shortest * std::pow(longest / shortest, random.fraction());
}

}  // namespace silt
