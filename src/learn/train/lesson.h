// The examples that a subject's value is trained on, with everything that the value cannot change computed once.
#pragma once

#include "learn/common/model_runner.h"
#include "pocket/fact.h"

namespace silt {

struct WantedToken {
  std::vector<Target::Entry> entries;
  float rest = 0;
};

// A question and its reply. Its rows are the tokens that follow `state`.
struct Example {
  std::optional<Sequence> state;
  Matrix residual;                  // by row: leaving the pocket's layer, without the value
  std::vector<float> activations;   // by row and stream: how much of the value is added, over the lesson's share
  float share = 1;                  // of the MLP's output, that the layer's gates let through on the subject
  std::vector<WantedToken> wanted;  // after each of the last rows

  int rows() const { return residual.rows(); }
};

struct Lesson {
  std::vector<std::vector<Example>> by_fact;
  std::vector<Example> off_topic;  // these want what the untaught model says
  float share = 1;                 // the median one, which the value must make up for
};

// What a subject's lesson holds on the device.
size_t lesson_bytes(Engine& engine, const Subject& subject);

// The subjects' gates must be set.
std::vector<Lesson> write_lessons(ModelRunner& runner, std::span<const Subject* const> subjects);

}  // namespace silt
