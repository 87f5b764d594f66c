// The models in memory: an LRU cache with reference counts. Each is loaded on request, gets a thread, and is unloaded
// when it has been idle for its time or another needs the room.
#pragma once

#include <condition_variable>
#include <list>
#include <thread>

#include "server/models/catalog.h"

namespace silt {

// Safe to use from several threads. Every pointer to a model must be gone before the pool is destroyed.
class ModelPool {
 public:
  using Clock = std::chrono::steady_clock;

  struct Status {
    std::shared_ptr<const ModelCard> card;
    std::shared_ptr<LoadedModel> model;
    KeepAlive time_left;
  };

  ModelPool(const ModelSettings& settings, Metrics& metrics, Note note)
      : settings_(settings), metrics_(metrics), note_(std::move(note)) {}
  ~ModelPool();

  // Waits for room for as long as `is_wanted`. The model stays while the pointer lives, and for `keep_alive` after.
  std::shared_ptr<LoadedModel> acquire(const std::shared_ptr<const ModelCard>& card, KeepAlive keep_alive,
                                       const std::function<bool()>& is_wanted);

  // As soon as it is idle. If it is idle now, its memory is free when this returns.
  void unload(const std::string& name);

  std::vector<Status> loaded();

  // Takes no more requests. Those that are running get this long to end.
  void close(std::chrono::seconds patience);
  bool is_closing() const;

  // Unloads idle models until it has been closed and their work has ended.
  void run();

 private:
  struct Slot {
    enum class Phase : uint8_t { loading, ready, closed, ended, gone };

    std::shared_ptr<const ModelCard> card;
    Phase phase = Phase::loading;
    LoadedModel* model = nullptr;  // from `ready` to `ended`
    std::exception_ptr failure;
    int users = 0;
    bool is_leaving = false;  // it gets no new users
    Clock::time_point used = Clock::now();
    KeepAlive keep_alive{};
    std::jthread thread;

    KeepAlive time_left() const;
  };
  using Lock = std::unique_lock<std::mutex>;

  void live(Slot& slot);
  void make_room(Lock& lock, const ModelCard& card, const std::function<bool()>& is_wanted);
  bool has_room(Lock& lock, const ModelCard& card);
  void wait_a_moment(Lock& lock, const std::function<bool()>& is_wanted);
  std::shared_ptr<LoadedModel> lend(Slot& slot, bool counts_as_use);
  void sweep();

  const ModelSettings& settings_;
  Metrics& metrics_;
  Note note_;

  mutable std::mutex mutex_;
  std::condition_variable changed_;
  std::list<Slot> slots_;
  bool is_making_room_ = false;
  std::optional<std::chrono::seconds> patience_;  // once it is closed
};

}  // namespace silt
