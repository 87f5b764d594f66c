// The terminal: results go to standard output, and notes and progress to standard error. Text cannot
// command a terminal: there its control characters are shown as escapes. A file or a pipe gets the exact bytes.
#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <string_view>

namespace silt {

// Fails if it cannot be written.
void print(std::string_view result);

void note(const std::string& message);

// A model's reasoning, dimmed on a terminal.
void print_aside(std::string_view piece);

// The argument if there is one, else all of standard input.
std::string argument_or_input(const std::optional<std::string>& argument);

// Whether someone is at a terminal to answer, and their answer. Only a yes counts.
bool can_ask();
bool confirm(const std::string& question);

// A bar that is redrawn on a terminal. Elsewhere it prints a line for each new task, and one every few seconds.
class ProgressBar {
 public:
  ProgressBar() = default;
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar() { clear(); }

  void show(std::string_view task, double fraction, std::string_view detail);
  void clear();

 private:
  std::string task_;
  double fraction_ = 0;
  std::chrono::steady_clock::time_point shown_;
  bool on_screen_ = false;
};

}  // namespace silt
