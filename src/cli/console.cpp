#include "cli/console.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <iostream>
#include <system_error>

#include "base/error.h"
#include "text/characters.h"

namespace silt {
namespace {

constexpr size_t max_input_bytes = 64'000'000;

bool notes_reach_terminal() { return isatty(STDERR_FILENO) != 0; }

void print_error_stream(std::string_view piece) { std::fwrite(piece.data(), 1, piece.size(), stderr); }

// The escapes are JSON's, so that JSON stays valid. A carriage return, which could overwrite the line, is dropped.
std::string shown_on(int descriptor, std::string_view bytes) {
  if (isatty(descriptor) == 0) return std::string(bytes);
  std::string shown;
  for (size_t at = 0; at < bytes.size();) {
    const auto [code, size] = character_at(bytes, at);
    const bool is_control = (code < 0x20 && code != '\n' && code != '\t') || (code >= 0x7f && code < 0xa0);
    if (code != '\r') shown += is_control ? text("\\u{:04x}", static_cast<uint32_t>(code)) : to_utf8(code);
    at += size;
  }
  return shown;
}

}  // namespace

void print(std::string_view result) {
  const std::string shown = shown_on(STDOUT_FILENO, result);
  if (std::fwrite(shown.data(), 1, shown.size(), stdout) != shown.size() || std::fflush(stdout) != 0) {
    fail("cannot write to standard output: {}", std::generic_category().message(errno));
  }
}

void note(const std::string& message) { print_error_stream("silt: " + shown_on(STDERR_FILENO, message) + "\n"); }

void print_aside(std::string_view piece) {
  print_error_stream(notes_reach_terminal() ? text("\x1b[2m{}\x1b[0m", shown_on(STDERR_FILENO, piece))
                                            : std::string(piece));
}

std::string argument_or_input(const std::optional<std::string>& argument) {
  if (argument) return *argument;
  if (isatty(STDIN_FILENO) != 0) note("reading standard input; end it with Ctrl-D");
  std::string input;
  std::array<char, 65536> buffer{};
  while (std::feof(stdin) == 0) {
    input.append(buffer.data(), std::fread(buffer.data(), 1, buffer.size(), stdin));
    if (std::ferror(stdin) != 0) fail("cannot read standard input: {}", std::generic_category().message(errno));
    if (input.size() > max_input_bytes) fail("standard input is over the limit of {}", human_bytes(max_input_bytes));
  }
  return input;
}

bool can_ask() { return isatty(STDIN_FILENO) != 0 && notes_reach_terminal(); }

bool confirm(const std::string& question) {
  print_error_stream(question + " [y/N] ");
  std::string answer;
  std::getline(std::cin, answer);
  return answer == "y" || answer == "Y" || answer == "yes";
}

void ProgressBar::show(std::string_view task, double fraction, std::string_view detail) {
  using namespace std::chrono_literals;
  constexpr int width = 24;
  const bool redraws = notes_reach_terminal();
  const auto now = std::chrono::steady_clock::now();
  const bool is_news = task != task_ || (fraction >= 1 && fraction_ < 1);
  if (!is_news && now - shown_ < (redraws ? 100ms : 5000ms)) return;
  task_ = task;
  fraction_ = std::clamp(fraction, 0.0, 1.0);
  shown_ = now;
  const std::string line =
      text("{} [{:<{}}] {:3.0f}% {}", task, std::string(static_cast<size_t>(fraction_ * width), '#'), width,
           fraction_ * 100, detail);
  print_error_stream(redraws ? "\r" + shown_on(STDERR_FILENO, line) + "\x1b[K" : line + "\n");
  on_screen_ = redraws;
}

void ProgressBar::clear() {
  if (on_screen_) print_error_stream("\r\x1b[K");
  on_screen_ = false;
}

}  // namespace silt
