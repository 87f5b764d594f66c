// The pockets of one loaded model: its default one, and an LRU cache of the named ones, which load on demand.
#pragma once

#include <list>
#include <unordered_set>

#include "pocket/pocket_watch.h"

namespace silt {

// Made and destroyed on the engine's thread.
class PocketShelf {
 public:
  static constexpr size_t max_pockets = 1024;

  // `budget` is for the neurons of named pockets. Those in use may exceed it.
  PocketShelf(Engine& engine, std::optional<Path> default_path, size_t budget, Note note);
  ~PocketShelf();

  // For any thread. The pocket as its file is now; the empty name is the default one. Fails if the file of a pocket
  // that is not loaded cannot be used.
  std::shared_ptr<PocketWatch> open(const std::string& name);

  // The rest is for the engine's thread.
  PocketView view(PocketWatch& pocket);
  bool is_current(const PocketView& view) const { return !view.neurons || current_.contains(view.neurons.get()); }

  // Frees the neurons of evicted pockets. Returns whether any view has ceased to be current since the last call.
  bool collect();

 private:
  struct Named {
    std::string name;
    std::shared_ptr<PocketWatch> pocket;
  };

  std::shared_ptr<PocketWatch> renew(const std::string& name);
  void evict();

  Engine& engine_;
  size_t budget_;
  Note note_;
  std::shared_ptr<PocketWatch> default_;
  std::unordered_set<const Neurons*> current_;
  bool has_outdated_ = false;

  std::mutex mutex_;
  std::list<Named> named_;           // the least recently used comes first
  std::vector<PocketView> evicted_;  // only the engine's thread may free a backend's memory
};

}  // namespace silt
