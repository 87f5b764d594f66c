#include "backend/sampling.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace silt {
namespace {

constexpr float dropped = -std::numeric_limits<float>::infinity();

// The noise lies within -2.9 and 16.7, so a token this far below the best can never be picked. Its share of the
// probability is under 3e-9.
constexpr float out_of_reach = 20;

struct Candidate {
  int32_t token;
  float logit;
};

bool likelier(const Candidate& a, const Candidate& b) {
  return a.logit > b.logit || (a.logit == b.logit && a.token < b.token);
}

// Calls visit(token) for each logit that is `wanted`. Few are, so most runs are passed over by a test that vectorises.
template <class Wanted, class Visit>
void scan(std::span<const float> logits, const Wanted& wanted, const Visit& visit) {
  constexpr int32_t run = 64;
  const auto count = static_cast<int32_t>(logits.size());
  for (int32_t first = 0; first < count; first += run) {
    if (first + run <= count) {
      int found = 0;
      for (int32_t i = 0; i < run; ++i) found += wanted(logits[first + i]) ? 1 : 0;
      if (found == 0) continue;
    }
    for (int32_t token = first; token < std::min(first + run, count); ++token) {
      if (wanted(logits[token])) visit(token);
    }
  }
}

// The `count` likeliest, in order.
std::vector<Candidate> largest(std::span<const float> logits, size_t count) {
  std::vector<Candidate> heap;
  float bar = dropped;
  const auto above_bar = [&](float logit) { return logit > bar; };
  scan(logits, above_bar, [&](int32_t token) {
    if (heap.size() == count) {
      std::ranges::pop_heap(heap, likelier);
      heap.pop_back();
    }
    heap.push_back({token, logits[token]});
    std::ranges::push_heap(heap, likelier);
    if (heap.size() == count) bar = heap.front().logit;
  });
  std::ranges::sort_heap(heap, likelier);
  return heap;
}

std::vector<float> adjust(std::span<const float> raw, const Sampling& sampling) {
  std::vector<float> logits(raw.begin(), raw.end());
  for (const auto [token, count] : sampling.seen) {
    if (token >= std::ssize(logits)) continue;
    float& logit = logits[token];
    logit = logit > 0 ? logit / sampling.repeat_penalty : logit * sampling.repeat_penalty;
    logit -= sampling.presence_penalty + sampling.frequency_penalty * static_cast<float>(count);
  }
  for (size_t token = 0; !sampling.allowed.empty() && token < logits.size(); ++token) {
    if ((sampling.allowed[token / 32] >> token % 32 & 1U) == 0) logits[token] = dropped;
  }
  return logits;
}

// Top-p's lowest logit that stays.
float nucleus_floor(std::vector<Candidate>& kept, const Sampling& sampling) {
  std::ranges::sort(kept, likelier);
  const auto weight = [&](const Candidate& c) { return std::exp((c.logit - kept[0].logit) / sampling.temperature); };
  double total = 0;
  for (const Candidate& candidate : kept) total += weight(candidate);
  double sum = 0;
  for (const Candidate& candidate : kept) {
    sum += weight(candidate);
    if (sum >= sampling.top_p * total) return candidate.logit;
  }
  return dropped;
}

int32_t pick(std::span<const float> logits, const Sampling& sampling) {
  const bool greedy = sampling.temperature == 0;
  const std::vector<Candidate> top = largest(logits, greedy ? 1 : std::max(1, sampling.top_k));
  if (top.empty()) return -1;
  if (greedy) return top[0].token;

  const float best = top[0].logit;
  float floor = std::max(best - out_of_reach * sampling.temperature, sampling.top_k > 0 ? top.back().logit : dropped);
  std::vector<Candidate> kept;
  scan(
      logits, [floor](float logit) { return logit >= floor; },
      [&](int32_t token) { kept.push_back({token, logits[token]}); });
  if (sampling.top_p < 1) floor = std::max(floor, nucleus_floor(kept, sampling));
  if (sampling.min_p > 0) floor = std::max(floor, best + sampling.temperature * std::log(sampling.min_p));

  Candidate winner{-1, dropped};
  for (const auto [token, logit] : kept) {
    if (logit < floor) continue;
    const float noise = -std::log(-std::log(token_uniform(sampling.seed, token)));
    const Candidate drawn{token, (logit - best) / sampling.temperature + noise};
    if (likelier(drawn, winner)) winner = drawn;
  }
  return winner.token;
}

}  // namespace

Sampled sample_token(std::span<const float> logits, const Sampling& sampling) {
  bool damaged = false;
  scan(logits, [](float logit) { return !(logit < -dropped); }, [&](int32_t /*token*/) { damaged = true; });
  if (damaged) return {};
  const bool as_they_are = sampling.seen.empty() && sampling.allowed.empty();
  Sampled sampled{.token = as_they_are ? pick(logits, sampling) : pick(adjust(logits, sampling), sampling)};
  if (sampled.token < 0 || sampling.alternatives == 0) return sampled;

  const std::vector<Candidate> top = largest(logits, static_cast<size_t>(sampling.alternatives));
  double sum = 0;
  for (const float logit : logits) sum += std::exp(logit - top[0].logit);
  const float log_total = top[0].logit + static_cast<float>(std::log(sum));
  sampled.log_probability = logits[sampled.token] - log_total;
  for (const auto [token, logit] : top) sampled.alternatives.push_back({token, logit - log_total});
  return sampled;
}

}  // namespace silt
