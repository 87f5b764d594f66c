// Cleans up before SIGINT, SIGTERM or SIGHUP ends the process.
#pragma once

#include <atomic>
#include <functional>
#include <thread>
#include <vector>

namespace silt {

// While it lives, such a signal calls `clean_up` on another thread, and then ends the process as it would have. A
// signal that the program ignores or handles itself is left alone.
class SignalWatch {
 public:
  explicit SignalWatch(std::function<void()> clean_up);
  SignalWatch(const SignalWatch&) = delete;
  SignalWatch& operator=(const SignalWatch&) = delete;
  ~SignalWatch();

 private:
  void release() const;

  std::vector<int> watched_;
  std::atomic<bool> done_ = false;
  std::thread thread_;
};

}  // namespace silt
