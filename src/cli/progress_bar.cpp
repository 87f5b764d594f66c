#include "cli/progress_bar.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>

#include "base/error.h"
#include "text/characters.h"

namespace silt {
namespace {

// A line that wraps cannot be redrawn. The bar gives way first, and then the task's name.
std::string fitted_line(std::string task, double fraction, const std::string& detail) {
  constexpr size_t widest_bar = 24;
  constexpr size_t narrowest_bar = 8;
  winsize window{};
  const size_t columns = ioctl(STDERR_FILENO, TIOCGWINSZ, &window) == 0 && window.ws_col > 0 ? window.ws_col : 200;
  const std::string end = text("] {:3.0f}%{}", fraction * 100, detail);
  const size_t room = columns - std::min(columns, end.size() + 3);
  const size_t width = std::clamp(room - std::min(room, task.size()), narrowest_bar, widest_bar);
  task.resize(std::min(task.size(), room - std::min(room, width)));
  task.resize(valid_utf8_size(task));
  const std::string filled(static_cast<size_t>(fraction * static_cast<double>(width)), '#');
  return text("{} [{:<{}}{}", task, filled, width, end).substr(0, columns - 1);
}

}  // namespace

std::string human_time(double seconds) {
  if (seconds < 90) return text("{:.0f} s", std::max(seconds, 1.0));
  return seconds < 5400 ? text("{:.0f} min", seconds / 60) : text("{:.1f} h", seconds / 3600);
}

void ProgressBar::draw(std::string_view task, double done, double total, bool in_bytes) {
  using namespace std::chrono_literals;
  const bool redraws = isatty(STDERR_FILENO) != 0;
  const Clock::time_point now = Clock::now();
  Start& start = starts_.try_emplace(std::string(task), Start{now, done, total, done}).first->second;
  const bool is_news = task != task_ || (done >= total && start.latest < total);
  if (done < start.latest || total != start.total) start = {now, done, total};
  start.latest = done;
  if (!is_news && now - shown_ < (redraws ? 100ms : 5000ms)) return;
  task_ = task;
  shown_ = now;

  std::string detail = in_bytes ? " of " + human_bytes(total) : "";
  if (now - start.time >= 1s && done > start.done) {
    const double rate = (done - start.done) / std::chrono::duration<double>(now - start.time).count();
    detail += in_bytes ? text(", {}/s", human_bytes(rate)) : text(", {:.1f}%/min", 6000 * rate / total);
    if (done < total) detail += text(", {} left", human_time((total - done) / rate));
  }
  const std::string line = fitted_line(printable(task), total > 0 ? std::clamp(done / total, 0.0, 1.0) : 0, detail);
  std::fputs((redraws ? "\r" + line + "\x1b[K" : line + "\n").c_str(), stderr);
  on_screen_ = redraws;
}

void ProgressBar::clear() {
  if (on_screen_) std::fputs("\r\x1b[K", stderr);
  on_screen_ = false;
}

}  // namespace silt
