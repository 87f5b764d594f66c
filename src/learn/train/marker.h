// A marker is what an open router adds to the residual: a random code of its group, plus a direction that all markers
// share, by which a selector learns how much the other routers wrote.
#pragma once

#include <span>
#include <vector>

#include "base/random.h"

namespace silt {

// A hyper-connection or a shared expert's gate can be nearly shut on a token. Neurons make up for it down to this.
inline constexpr float min_share = 1e-4F;

// Both have unit length.
std::vector<float> marker_code(uint64_t seed, int width);
std::vector<float> tally_direction(int width);

// `neutral` is the direction of an ordinary turn's end.
std::vector<float> marker_direction(uint64_t seed, std::span<const float> neutral);

// Log-uniform over what open routers write, in lengths of the residual.
float random_marker_length(Random& random);

}  // namespace silt
