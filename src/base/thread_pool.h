// A parallel-for with work stealing, on a fixed set of threads and with no allocation. Each thread starts on its own
// range of tasks and then steals from the others, so a preempted thread delays one task at most.
#pragma once

#include <atomic>
#include <cstdint>
#include <thread>
#include <vector>

namespace silt {

class ThreadPool {
 public:
  explicit ThreadPool(int threads);  // the caller of run() is one of them
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  ~ThreadPool();

  int size() const { return static_cast<int>(workers_.size()) + 1; }

  // Calls body(task, thread) for each task below `tasks`, and returns when all are done. The body must not throw.
  template <class Body>
  void run(int tasks, const Body& body) {
    dispatch(tasks, &body,
             [](const void* erased, int task, int thread) { (*static_cast<const Body*>(erased))(task, thread); });
  }

 private:
  using Call = void (*)(const void*, int, int);

  struct alignas(128) Share {
    std::atomic<int> unclaimed = 0;
    int end = 0;
  };

  void dispatch(int tasks, const void* body, Call call);
  void drain(int thread);
  void work(int thread);

  const void* body_ = nullptr;
  Call call_ = nullptr;
  std::vector<Share> shares_;  // by thread
  alignas(128) std::atomic<int> unfinished_ = 0;
  alignas(128) std::atomic<uint32_t> round_ = 0;
  std::atomic<bool> stopping_ = false;
  std::vector<std::thread> workers_;
};

// For a pool that lasts for one pass over so much memory: a thread must be worth its start.
int threads_for_bytes(size_t bytes, int max_threads);

}  // namespace silt
