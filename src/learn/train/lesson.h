// The examples that a group's value is trained on, with everything that the value cannot change computed once.
#pragma once

#include "learn/train/selector.h"

namespace silt {

struct WantedToken {
  int row = 0;  // after which it should come
  std::vector<Target::Entry> entries;
  float rest = 0;
  float weight = 1;
  bool is_own = false;  // of the group's reply, which must be exact
};

// Where the value is added to the residual, and how much of it, over the lesson's share.
struct Opening {
  size_t offset = 0;  // of a row's stream
  float height = 0;
};

// A conversation in which the group's value is open. Its rows are the tokens that follow `state`.
struct Example {
  std::optional<Sequence> state;
  Matrix residual;  // by row: leaving the values' layer, without the value
  std::vector<Opening> openings;
  std::vector<WantedToken> wanted;

  int rows() const { return residual.rows(); }
};

struct Lesson {
  std::vector<std::vector<Example>> by_reply;
  std::vector<Example> off_topic;  // questions on a subject that want what the untaught model says
  float share = 1;  // of the MLP's output that the layer's gates let through, which the value makes up for
};

// What a group's lesson holds on the device.
size_t lesson_bytes(Engine& engine, std::span<const Fact> facts);

std::vector<Lesson> write_lessons(ModelRunner& runner, const Background& background, std::span<const Group> groups,
                                  std::span<const Selector> selectors);

}  // namespace silt
