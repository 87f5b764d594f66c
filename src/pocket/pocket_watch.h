// Follows the pocket file, which this process or another may replace.
#pragma once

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

  // For the engine's thread. Publishes what was read last, unless those neurons are in use already.
  void adopt();

  // Both, for a program with one thread.
  void follow() {
    look();
    adopt();
  }

  const std::optional<Path>& path() const { return path_; }

 private:
  void read();

  Engine& engine_;
  std::optional<Path> path_;
  Note note_;

  std::mutex reading_;
  std::string stamp_;
  std::shared_ptr<const std::vector<Fact>> facts_ = std::make_shared<std::vector<Fact>>();

  std::mutex handing_over_;
  std::unique_ptr<PocketContents> unpublished_;
  uint64_t unpublished_hash_ = 0;

  uint64_t published_hash_ = 0;
  std::weak_ptr<const Neurons> published_;
};

}  // namespace silt
