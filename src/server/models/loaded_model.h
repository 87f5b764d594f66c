// A model that the server has in memory. It is made, run and destroyed on a thread of its own, since a backend belongs
// to one thread. Each kind of model derives from this, and load_model() chooses the kind.
#pragma once

#include <chrono>
#include <string>

namespace silt {

class LoadedModel {
 public:
  struct Footprint {
    std::string device;
    int context = 0;
    size_t bytes = 0;  // of its weights
  };

  virtual ~LoadedModel() = default;

  // For its own thread. Does the work that other threads hand it, and returns once it is closed and that has ended.
  virtual void run() = 0;

  // For any thread. It takes no more work, and what it has gets this long to end. It may be called again.
  virtual void close(std::chrono::seconds patience) = 0;

  const Footprint& footprint() const { return footprint_; }

 protected:
  Footprint footprint_;  // set by the constructor
};

}  // namespace silt
