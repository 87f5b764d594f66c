// Which taught groups a prompt fires. A group is said when the neurons of its last slot add its value, so this reads
// those neurons' input with a probe, and evaluates them on the host.
#pragma once

#include <optional>

#include "pocket/pocket.h"
#include "tensor/matrix.h"

namespace silt {

// Runs the layers up to the values', a batch at a time. For the engine's thread.
class FiringProbe {
 public:
  // It watches the tokens from `first` on. `resume` is the state after some of those before, with this pocket.
  FiringProbe(Engine& engine, PocketView pocket, std::vector<int32_t> tokens, PromptImages images, int first,
              std::optional<Sequence> resume);

  // Returns whether tokens are left.
  bool step();

  Matrix take_inputs() { return std::move(inputs_); }

 private:
  ImageEncoder& encoder_;
  PocketView pocket_;
  std::vector<int32_t> tokens_;
  ImageFeed images_;
  int first_;
  int batch_rows_;
  Sequence state_;
  Value watched_;
  std::unique_ptr<Program> program_;
  Matrix inputs_;
};

struct Firing {
  const Group* group;
  float strength;  // the largest multiple of its value that it adds to a token
};

// The groups that add a hundredth of their value or more to any of these rows, in the pocket's order.
std::vector<Firing> find_firings(const PocketContents& pocket, const Matrix& inputs);

}  // namespace silt
