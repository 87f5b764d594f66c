// Trains values: what each subject's neurons add to the residual stream, for the layers above to read.
#pragma once

#include "learn/train/lesson.h"
#include "pocket/fact.h"

namespace silt {

// The layers above the pocket's, the loss, and the way back.
struct TrainingGraph {
  Graph graph;
  Value residual;
  Value gradient;
  Value loss;
};

TrainingGraph training_graph(const Model& model, int layer, int vocabulary);

// One value for each subject. They share batches, and nothing else. `on_step` is told the share that is done.
std::vector<std::vector<float>> train_values(ModelRunner& runner, std::span<const Subject* const> subjects,
                                             float residual_length, const std::function<void(float)>& on_step);

}  // namespace silt
