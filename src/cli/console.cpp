#include "cli/console.h"

#include <fcntl.h>
#include <poll.h>
#include <unistd.h>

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

std::string piped_input() {
  constexpr int patience_milliseconds = 3'000;
  pollfd input{STDIN_FILENO, POLLIN, 0};
  if (isatty(STDIN_FILENO) != 0 || (fcntl(STDIN_FILENO, F_GETFL) & O_ACCMODE) == O_WRONLY)
    return "";  // as nohup has it
  if (lseek(STDIN_FILENO, 0, SEEK_CUR) > 0) {
    note("standard input is a file that another program is reading, so it stays out of the prompt");
    return "";
  }
  if (poll(&input, 1, patience_milliseconds) == 0) note("waiting for standard input; add < /dev/null if there is none");
  return (input.revents & POLLNVAL) != 0 ? "" : argument_or_input({});
}

bool can_ask() { return isatty(STDIN_FILENO) != 0 && notes_reach_terminal(); }

bool confirm(const std::string& question) {
  print_error_stream(question + " [y/N] ");
  std::string answer;
  std::getline(std::cin, answer);
  return answer == "y" || answer == "Y" || answer == "yes";
}

}  // namespace silt
