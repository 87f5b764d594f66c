// Runs numbered tasks on a fixed set of threads, with no allocation.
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

  void dispatch(int tasks, const void* body, Call call);
  void drain(int thread);
  void work(int thread);

  const void* body_ = nullptr;
  Call call_ = nullptr;
  int tasks_ = 0;
  alignas(64) std::atomic<int> unclaimed_ = 0;
  alignas(64) std::atomic<int> unfinished_ = 0;
  alignas(64) std::atomic<uint32_t> round_ = 0;
  std::atomic<bool> stopping_ = false;
  std::vector<std::thread> workers_;
};

}  // namespace silt
