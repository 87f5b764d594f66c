// Puts a model on the device that the user asked for, or on the best one that works.
#pragma once

#include <string>

#include "engine/engine.h"

namespace silt {

struct Placement {
  std::string device = "auto";
  int threads = 0;           // 0 is one for each core
  int context = 0;           // 0 is the model's own
  int drafts = 0;            // the maximum per step
  bool low_memory = false;   // on the CPU, leaves the weights in their file and runs few replies at once; cannot teach
  size_t memory = 0;         // caps what the model takes on its device, in bytes; 0 is all that is free
  bool teaches = false;      // sets memory aside for lessons
  Type kv_type = Type::f16;  // or Q8_0
  bool fp8_prefill = false;
  int image_tokens = 0;  // the most for one image; 0 is the default
};

// The backend that load_engine() tries first, without any weights.
std::unique_ptr<Backend> open_likely_backend(const Placement& placement);

// The budget that load_engine() would give the model now, on the device that it tries first. It reads no weights, and
// fails as load_engine() would if the model cannot run in that memory. `total` is what the model may then take, and
// `needed` the least `Placement::memory` with which it runs at full speed.
MemoryBudget plan_placement(const ModelFile& file, const Placement& placement);

// Only "auto" ever passes over a device, and it says why through `note`. The file must outlive the engine.
std::unique_ptr<Engine> load_engine(const ModelFile& file, const Placement& placement, const Note& note);

}  // namespace silt
