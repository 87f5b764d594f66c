#include "document/poppler.h"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <chrono>
#include <csignal>
#include <utility>

#include "base/error.h"
#include "base/file.h"
#include "text/characters.h"

extern char** environ;

namespace silt::document {
namespace {

constexpr std::chrono::seconds max_conversion_time(120);
constexpr size_t max_conversion_bytes = 100'000'000;  // a word's box takes about 100

class Pipe {
 public:
  Pipe() {
    if (pipe(ends_.data()) != 0) fail_on("make a pipe for", "poppler");
    for (const int end : ends_) fcntl(end, F_SETFD, FD_CLOEXEC);
  }
  Pipe(const Pipe&) = delete;
  Pipe& operator=(const Pipe&) = delete;
  ~Pipe() {
    close(ends_[0]);
    close_writer();
  }

  int reader() const { return ends_[0]; }
  int writer() const { return ends_[1]; }
  void close_writer() {
    if (ends_[1] >= 0) close(std::exchange(ends_[1], -1));
  }

 private:
  std::array<int, 2> ends_{};
};

// Killed if it has not been waited for.
class Converter {
 public:
  Converter(std::vector<const char*> arguments, std::array<int, 3> streams, const std::string& source) {
    arguments.push_back(nullptr);
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    for (int number = 0; number < 3; ++number) posix_spawn_file_actions_adddup2(&actions, streams[number], number);
    const int error =
        posix_spawnp(&id_, arguments[0], &actions, nullptr, const_cast<char**>(arguments.data()), environ);
    posix_spawn_file_actions_destroy(&actions);
    if (error == ENOENT) {
      fail("cannot read {}: PDF needs the program {}; install poppler (poppler-utils on Debian)", source, arguments[0]);
    }
    if (error != 0) fail("cannot run {} for {}: {}", arguments[0], source, std::generic_category().message(error));
  }
  Converter(const Converter&) = delete;
  Converter& operator=(const Converter&) = delete;
  ~Converter() {
    if (id_ == 0) return;
    kill(id_, SIGKILL);
    succeeded();
  }

  bool succeeded() {
    int status = -1;
    while (waitpid(id_, &status, 0) < 0 && errno == EINTR) continue;
    id_ = 0;
    return status == 0;
  }

 private:
  pid_t id_ = 0;
};

// Until both are closed.
std::array<std::string, 2> read_pipes(const Pipe& first, const Pipe& second, const std::string& source) {
  using Clock = std::chrono::steady_clock;
  const Clock::time_point deadline = Clock::now() + max_conversion_time;
  std::array<pollfd, 2> pipes = {pollfd{first.reader(), POLLIN, 0}, pollfd{second.reader(), POLLIN, 0}};
  std::array<std::string, 2> contents;
  std::string piece(size_t{1} << 16, '\0');
  while (pipes[0].fd >= 0 || pipes[1].fd >= 0) {
    if (Clock::now() > deadline)
      fail("poppler took over {} s for {}; split it up", max_conversion_time.count(), source);
    if (poll(pipes.data(), pipes.size(), 1'000) <= 0) continue;
    for (size_t index = 0; index < pipes.size(); ++index) {
      if (pipes[index].revents == 0) continue;
      const ssize_t count = read(pipes[index].fd, piece.data(), piece.size());
      if (count > 0) contents[index].append(piece, 0, count);
      if (count == 0 || (count < 0 && errno != EINTR)) pipes[index].fd = -1;
      if (contents[index].size() > max_conversion_bytes)
        fail("{} holds too much text or too large a picture; split it up", source);
    }
  }
  return contents;
}

}  // namespace

Poppler::Poppler(std::string_view pdf, std::string source)
    : copy_(std::tmpfile(), std::fclose), source_(std::move(source)) {
  if (!copy_) fail_on("make a temporary copy of", source_);
  write_all(fileno(copy_.get()), pdf, "a temporary copy of " + source_);
}

std::string Poppler::plain_text() const { return run({"pdftotext", "-enc", "UTF-8", "-eol", "unix", "-", "-"}); }

std::string Poppler::word_boxes() const {
  return run({"pdftotext", "-bbox-layout", "-enc", "UTF-8", "-eol", "unix", "-", "-"});
}

// Given "-" for the file, it would read all of it for every page.
std::string Poppler::drawing(int page) const {
  const std::string number = std::to_string(page);
  return run({"pdftocairo", "-svg", "-origpagesizes", "-nocrop", "-noshrink", "-nocenter", "-f", number.c_str(), "-l",
              number.c_str(), "/dev/stdin", "-"});
}

std::string Poppler::run(const std::vector<const char*>& arguments) const {
  lseek(fileno(copy_.get()), 0, SEEK_SET);
  Pipe results;
  Pipe messages;
  Converter converter(arguments, {fileno(copy_.get()), results.writer(), messages.writer()}, source_);
  results.close_writer();
  messages.close_writer();
  auto [content, complaints] = read_pipes(results, messages, source_);
  if (!converter.succeeded()) {
    const std::string_view all = trim(complaints);
    fail("{} is damaged or has a password; {} says: {}", source_, arguments[0],
         printable(all.substr(all.rfind('\n') + 1)));
  }
  return std::move(content);
}

}  // namespace silt::document
