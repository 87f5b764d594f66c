// The engine's thread. It gives waiting replies their slots, runs the scheduler, and runs lessons in between.
#pragma once

#include <deque>

#include "engine/prompt_cache.h"
#include "learn/common/progress.h"
#include "pocket/pocket_shelf.h"
#include "server/worker/generation.h"

namespace silt {

struct Capacities {
  int slots;
  int queue;  // replies that may wait for one
  size_t cache_bytes;
};

// A change to the pocket. It must report its progress often, which is when replies run, and must not throw.
using PocketJob = std::function<void(const Progress&)>;

// A short use of the engine, which waits for no lesson. It is called between steps, for as long as it returns true, and
// must not throw.
using Errand = std::function<bool()>;

class Worker {
 public:
  static constexpr size_t max_waiting_lessons = 16;

  Worker(Engine& engine, Capacities capacities, PocketShelf& pockets, Metrics& metrics, Note note);
  ~Worker();

  // For any thread. Each throws an HttpError if its queue is full or the server is closing.
  // `key` is HttpRequest::key, whose saved states the reply may reuse.
  void submit(std::unique_ptr<Generation> generation, std::shared_ptr<PocketWatch> pocket, int key);
  void submit(PocketJob lesson);
  void submit_errand(Errand errand);

  PromptCache& cache() { return cache_; }  // for errands

  // Takes no more work. What it has gets this long to end.
  void close(std::chrono::seconds patience);

  // Returns once it has been closed and its work has ended.
  void run();

 private:
  using Clock = std::chrono::steady_clock;

  struct Waiting {
    std::unique_ptr<Generation> generation;
    std::shared_ptr<PocketWatch> pocket;
    int key;
  };

  bool step();
  bool run_errand();
  void admit();
  void report();
  void abort_all(int status, const std::string& message);
  void give_way(Clock::duration lesson_time);
  bool is_out_of_time() const;
  void reset_scheduler();

  Engine& engine_;
  Capacities capacities_;
  PocketShelf& pockets_;
  Metrics& metrics_;
  Note note_;
  PromptCache cache_;
  std::vector<std::unique_ptr<Generation>> running_;
  std::optional<Scheduler> scheduler_;
  Clock::duration owed_{};  // to replies, for the time that a lesson took

  mutable std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Waiting> waiting_;
  int slots_taken_ = 0;
  int64_t cache_bytes_ = 0;
  std::array<int64_t, 3> reported_{};  // its share of the gauges, which all workers add to
  std::deque<PocketJob> lessons_;
  std::deque<Errand> errands_;
  std::optional<Clock::time_point> deadline_;
};

}  // namespace silt
