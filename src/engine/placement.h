// Puts a model on the device that the user asked for, or on the best one that works.
#pragma once

#include <functional>
#include <string>

#include "engine/engine.h"

namespace silt {

using Note = std::function<void(const std::string&)>;

struct Placement {
  std::string device = "auto";
  int threads = 0;          // 0 is one for each core
  int context = 0;          // 0 is the model's own
  int drafts = 0;           // the maximum per step
  bool low_memory = false;  // on the CPU, leaves the weights in their file and runs few replies at once; cannot teach
};

// The backend that load_engine() tries first, without any weights.
std::unique_ptr<Backend> open_likely_backend(const Placement& placement);

// Only "auto" ever passes over a device, and it says why through `note`. The file must outlive the engine.
std::unique_ptr<Engine> load_engine(const ModelFile& file, const Placement& placement, const Note& note);

}  // namespace silt
