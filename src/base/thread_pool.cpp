#include "base/thread_pool.h"

#include <algorithm>

namespace silt {
namespace {

// Ops follow each other within microseconds, so a waiting thread spins for a while before it sleeps.
constexpr int spins = 4000;

void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

}  // namespace

int threads_for_bytes(size_t bytes, int max_threads) {
  constexpr size_t bytes_per_thread = 1'000'000;
  const size_t most = std::clamp(max_threads, 1, 6);
  return static_cast<int>(std::clamp<size_t>(bytes / bytes_per_thread, 1, most));
}

ThreadPool::ThreadPool(int threads) : shares_(threads) {
  for (int thread = 1; thread < threads; ++thread) workers_.emplace_back([this, thread] { work(thread); });
}

ThreadPool::~ThreadPool() {
  stopping_ = true;
  ++round_;
  round_.notify_all();
  for (std::thread& worker : workers_) worker.join();
}

void ThreadPool::dispatch(int tasks, const void* body, Call call) {
  if (tasks <= 1 || workers_.empty()) {
    for (int task = 0; task < tasks; ++task) call(body, task, 0);
    return;
  }
  body_ = body;
  call_ = call;
  unfinished_.store(tasks, std::memory_order_relaxed);
  for (int thread = 0, begin = 0; thread < size(); ++thread) {
    Share& share = shares_[thread];
    share.end = begin + tasks / size() + (thread < tasks % size() ? 1 : 0);
    share.unclaimed.store(share.end - begin, std::memory_order_release);
    begin = share.end;
  }
  ++round_;
  round_.notify_all();
  drain(0);
  for (int spin = 0; unfinished_ > 0; ++spin) spin < spins ? relax() : std::this_thread::yield();
}

// A thread reads the job only after claiming a task, so one that wakes late holds nobody up.
void ThreadPool::drain(int thread) {
  for (size_t turn = 0; turn < shares_.size(); ++turn) {
    Share& share = shares_[(thread + turn) % shares_.size()];
    int done = 0;
    for (; share.unclaimed > 0; ++done) {
      const int left = share.unclaimed--;
      if (left <= 0) break;
      call_(body_, share.end - left, thread);
    }
    if (done > 0) unfinished_ -= done;
  }
}

void ThreadPool::work(int thread) {
  uint32_t seen = 0;
  while (true) {
    for (int spin = 0; spin < spins && round_ == seen; ++spin) relax();
    round_.wait(seen);
    seen = round_;
    if (stopping_) return;
    drain(thread);
  }
}

}  // namespace silt
