// The server's counts, in Prometheus's text format. Safe to use from several threads.
#pragma once

#include <array>
#include <atomic>
#include <map>
#include <mutex>
#include <string>

namespace silt {

class Metrics {
 public:
  std::atomic<int64_t> prompt_tokens = 0;
  std::atomic<int64_t> cached_tokens = 0;
  std::atomic<int64_t> generated_tokens = 0;
  std::atomic<int64_t> drafted_tokens = 0;
  std::atomic<int64_t> accepted_tokens = 0;
  std::atomic<int64_t> preemptions = 0;
  std::atomic<int64_t> encoded_tiles = 0;
  std::atomic<int64_t> model_loads = 0;
  std::atomic<int64_t> running = 0;
  std::atomic<int64_t> waiting = 0;
  std::atomic<int64_t> cache_bytes = 0;
  std::atomic<int64_t> facts = 0;

  // The route is one of the server's own names.
  void count_request(std::string_view route, int status);
  void count_first_token(double seconds);

  std::string report() const;

 private:
  static constexpr std::array bounds{0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0};

  mutable std::mutex mutex_;
  std::map<std::string, int64_t> requests_;  // by their labels
  std::array<int64_t, bounds.size()> first_tokens_within_{};
  int64_t first_tokens_ = 0;
  double first_token_seconds_ = 0;
};

}  // namespace silt
