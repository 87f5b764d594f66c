// Follows the pocket file, which this process or another may replace.
#pragma once

#include <atomic>
#include <mutex>

#include "engine/placement.h"
#include "pocket/pocket_file.h"

namespace silt {

class PocketWatch {
 public:
  // Without a path there are never any facts. Fails if the file cannot be used; later it keeps the facts that it has,
  // and says so through `note`.
  PocketWatch(Engine& engine, std::optional<Path> path, Note note);

  // For any thread. Reads the file if it has been replaced.
  std::shared_ptr<const std::vector<Fact>> look();

  // For any thread. The facts that were read last, all in one group with no neurons, and those that wait.
  PocketContents outline();

  // Of the neurons that were read last.
  size_t bytes() const { return bytes_; }

  // For the engine's thread. Loads what was read last, if its neurons are new, and returns the view that they replace.
  PocketView update();
  PocketView view();

  // Gives up the neurons for good.
  PocketView take_view();

  // For a program with one thread and one pocket: publishes the file as it is now.
  void follow();

  const std::optional<Path>& path() const { return path_; }

 private:
  void read();

  Engine& engine_;
  std::optional<Path> path_;
  Note note_;

  std::mutex reading_;
  std::string stamp_;
  std::shared_ptr<const std::vector<Fact>> facts_ = std::make_shared<std::vector<Fact>>();
  std::vector<Fact> waiting_;
  std::atomic<size_t> bytes_ = 0;
  uint64_t hash_ = 0;

  std::mutex handing_over_;
  std::unique_ptr<PocketContents> unloaded_;
  PocketView view_;
};

}  // namespace silt
