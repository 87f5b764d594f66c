#include "base/thread_pool.h"

#include <gtest/gtest.h>

#include <algorithm>

namespace silt {
namespace {

// More threads than cores, so that some wake only when later rounds have begun.
TEST(ThreadPool, RunsEachTaskOnceInItsOwnRound) {
  ThreadPool pool(7);
  for (int round = 0; round < 3000; ++round) {
    std::vector<std::atomic<int>> calls(round % 40);
    pool.run(round % 40, [&](int task, int thread) { calls[task] += thread >= 0 && thread < pool.size() ? 1 : 2; });
    ASSERT_TRUE(std::ranges::all_of(calls, [](int count) { return count == 1; })) << "round " << round;
  }
}

TEST(ThreadPool, OthersTakeOverTheTasksOfAThreadThatIsHeldUp) {
  constexpr int tasks = 20;
  ThreadPool pool(2);
  std::atomic<int> done = 0;
  int done_before_the_first = 0;
  pool.run(tasks, [&](int task, int /*thread*/) {
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(20);
    while (task == 0 && done < tasks - 1 && std::chrono::steady_clock::now() < deadline) std::this_thread::yield();
    if (task == 0) done_before_the_first = done;
    ++done;
  });
  EXPECT_EQ(done_before_the_first, tasks - 1);
}

}  // namespace
}  // namespace silt
