// Makes a model's file or folder appear whole or not at all. It is written beside its place, in NAME.silt-partial.
#pragma once

#include <mutex>
#include <optional>

#include "base/signal_watch.h"
#include "formats/model_file.h"

namespace silt {

class Staging {
 public:
  // Fails if `target` would touch one of the `sources`, or if it exists and is anything but a model that may be
  // replaced. Clears what a killed export left. A signal that asks the process to end leaves nothing.
  Staging(const Path& target, Container container, bool replace, std::span<const Path> sources);
  Staging(const Staging&) = delete;
  Staging& operator=(const Staging&) = delete;
  ~Staging();

  // Where to write the file, or the folder, which is there already.
  Path path() const { return folder_ / "model"; }

  // For a file that is needed on the way, and goes when this does.
  Path scratch() const { return folder_ / "scratch"; }

  // Where to write an mmproj, which is published beside the model. Fails as the constructor does.
  Path add_projector();
  Path projector_target() const { return target_.parent_path() / ("mmproj-" + target_.filename().string()); }

  void require_room(size_t bytes) const;

  // The files have been finished.
  void publish();

 private:
  void check_target() const;
  void check_only_model() const;
  void check_projector_target() const;
  void clear();

  Path target_;
  Path folder_;
  bool is_folder_;
  bool replace_;
  std::optional<Path> projector_;
  std::vector<Path> sources_;
  std::optional<FileLock> lock_;
  std::mutex mutex_;  // keeps a signal's clean-up out of the steps that must be whole
  SignalWatch watch_;
};

}  // namespace silt
