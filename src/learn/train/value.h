// A value is what a group's open selector adds to the residual. Adam trains it through the frozen layers above, as in
// prefix tuning with a single token, until the model says the group's reply.
#pragma once

#include "learn/train/lesson.h"

namespace silt {

struct TrainedValue {
  std::vector<float> vector;
  bool is_shaky = false;  // its replies still had wrong tokens at the end
};

// Groups are independent, so they train side by side. `on_step` gets the share of the work that is done.
std::vector<TrainedValue> train_values(ModelRunner& runner, const Background& background, std::span<const Group> groups,
                                       std::span<const Selector> selectors, const std::function<void(float)>& on_step);

}  // namespace silt
