#include "base/signal_watch.h"

#include <unistd.h>

#include <csignal>

namespace silt {
namespace {

std::atomic<int> fatal_signal = 0;

}  // namespace

SignalWatch::SignalWatch(std::function<void()> clean_up) {
  for (const int number : {SIGINT, SIGTERM, SIGHUP}) {
    struct sigaction current{};
    if (sigaction(number, nullptr, &current) == 0 && current.sa_handler == SIG_DFL) watched_.push_back(number);
  }
  thread_ = std::thread([this, clean_up = std::move(clean_up)] {
    while (!done_ && fatal_signal == 0) std::this_thread::sleep_for(std::chrono::milliseconds(10));
    if (fatal_signal == 0) return;
    clean_up();
    release();
  });
  for (const int number : watched_) std::signal(number, [](int received) { fatal_signal = received; });
}

SignalWatch::~SignalWatch() {
  done_ = true;
  thread_.join();
  release();
}

void SignalWatch::release() const {
  for (const int number : watched_) std::signal(number, SIG_DFL);
  if (fatal_signal == 0) return;
  std::raise(fatal_signal);
  _exit(128 + fatal_signal);  // a container's first process survives its own signal
}

}  // namespace silt
