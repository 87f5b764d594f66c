// How the learner says what it is doing.
#pragma once

#include <functional>
#include <string_view>

namespace silt {

// Called between batches. It may use the engine, and it may throw to cancel, which leaves the facts as they were.
using Progress = std::function<void(std::string_view phase, int at, int of)>;

}  // namespace silt
