// Progress on standard error.
#pragma once

#include <chrono>
#include <cstdint>
#include <map>
#include <string>
#include <string_view>

namespace silt {

// As in "40 s", "12 min" and "1.5 h".
std::string human_time(double seconds);

// A bar that is redrawn on a terminal. Elsewhere it prints a line for each new task, and one every few seconds. Once a
// task has run for a second, it shows the task's mean rate and the time that is left at that rate.
class ProgressBar {
 public:
  ProgressBar() = default;
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar() { clear(); }

  void show(std::string_view task, int at, int of) { draw(task, at, of, false); }
  void show_bytes(std::string_view task, uint64_t done, uint64_t total) {
    draw(task, static_cast<double>(done), static_cast<double>(total), true);
  }
  void clear();

 private:
  using Clock = std::chrono::steady_clock;

  struct Start {
    Clock::time_point time;
    double done = 0;
    double total = 0;
    double latest = 0;  // of `done`
  };

  void draw(std::string_view task, double done, double total, bool in_bytes);

  std::string task_;
  std::map<std::string, Start, std::less<>> starts_;  // since tasks may take turns
  Clock::time_point shown_;
  bool on_screen_ = false;
};

}  // namespace silt
