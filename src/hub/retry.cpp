#include "hub/retry.h"

#include <algorithm>
#include <array>
#include <chrono>
#include <thread>

#include "base/error.h"

namespace silt {
namespace {

constexpr int max_waits = 8;  // of 1, 2, 4 ... seconds: about four minutes
constexpr int64_t longest_wait_seconds = 600;
constexpr std::array<long, 6> passing_statuses{408, 429, 500, 502, 503, 504};

}  // namespace

bool Backoff::wait_after(const HttpResult& failure) {
  const bool is_broken = failure.outcome == HttpResult::Outcome::broken;
  const int64_t seconds = failure.retry_seconds.value_or(int64_t{1} << waits_);
  if (!is_broken && std::ranges::count(passing_statuses, failure.status) == 0) return false;
  if (waits_ == max_waits || seconds > longest_wait_seconds) return false;
  ++waits_;
  tell_(text("{}; trying again in {} s", is_broken ? "no connection" : text("HTTP {}", failure.status), seconds));
  std::this_thread::sleep_for(std::chrono::seconds(seconds));
  return true;
}

}  // namespace silt
