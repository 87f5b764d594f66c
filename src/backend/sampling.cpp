#include "backend/sampling.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace silt {
namespace {

constexpr float masked = -std::numeric_limits<float>::infinity();

// The Gumbel noise lies between -2.9 and 16.7, so a token this far below the best is never sampled. Its probability is
// under 3e-9.
constexpr float max_logit_gap = 20;

struct Candidate {
  int32_t token;
  float logit;
};

bool ranks_before(const Candidate& a, const Candidate& b) {
  return a.logit > b.logit || (a.logit == b.logit && a.token < b.token);
}

// Calls visit(token) for each logit that is `wanted`. Few are, so a vectorisable test skips most runs of 64.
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

// Top-k by a min-heap: the `count` largest logits, in descending order.
std::vector<Candidate> top_candidates(std::span<const float> logits, size_t count) {
  std::vector<Candidate> heap;
  float threshold = masked;
  const auto above_threshold = [&](float logit) { return logit > threshold; };
  scan(logits, above_threshold, [&](int32_t token) {
    if (heap.size() == count) {
      std::ranges::pop_heap(heap, ranks_before);
      heap.pop_back();
    }
    heap.push_back({token, logits[token]});
    std::ranges::push_heap(heap, ranks_before);
    if (heap.size() == count) threshold = heap.front().logit;
  });
  std::ranges::sort_heap(heap, ranks_before);
  return heap;
}

std::vector<float> process_logits(std::span<const float> raw, const Sampling& sampling) {
  std::vector<float> logits(raw.begin(), raw.end());
  for (const auto [token, count, bias] : sampling.seen) {
    if (token >= std::ssize(logits)) continue;
    float& logit = logits[token];
    if (count > 0) {
      logit = logit > 0 ? logit / sampling.repeat_penalty : logit * sampling.repeat_penalty;
      logit -= sampling.presence_penalty + sampling.frequency_penalty * static_cast<float>(count);
    }
    logit += bias;
  }
  for (size_t token = 0; !sampling.allowed.empty() && token < logits.size(); ++token) {
    if ((sampling.allowed[token / 32] >> token % 32 & 1U) == 0) logits[token] = masked;
  }
  return logits;
}

// Nucleus sampling: the lowest logit that top-p keeps.
float top_p_cutoff(std::vector<Candidate>& kept, const Sampling& sampling) {
  std::ranges::sort(kept, ranks_before);
  const auto weight = [&](const Candidate& c) { return std::exp((c.logit - kept[0].logit) / sampling.temperature); };
  double total = 0;
  for (const Candidate& candidate : kept) total += weight(candidate);
  double sum = 0;
  for (const Candidate& candidate : kept) {
    sum += weight(candidate);
    if (sum >= sampling.top_p * total) return candidate.logit;
  }
  return masked;
}

int32_t pick(std::span<const float> logits, const Sampling& sampling) {
  const bool greedy = sampling.temperature == 0;
  const std::vector<Candidate> top = top_candidates(logits, greedy ? 1 : std::max(1, sampling.top_k));
  if (top.empty()) return -1;
  if (greedy) return top[0].token;

  const float best = top[0].logit;
  float cutoff = std::max(best - max_logit_gap * sampling.temperature, sampling.top_k > 0 ? top.back().logit : masked);
  std::vector<Candidate> kept;
  scan(
      logits, [cutoff](float logit) { return logit >= cutoff; },
      [&](int32_t token) { kept.push_back({token, logits[token]}); });
  if (sampling.top_p < 1) cutoff = std::max(cutoff, top_p_cutoff(kept, sampling));
  if (sampling.min_p > 0) cutoff = std::max(cutoff, best + sampling.temperature * std::log(sampling.min_p));

  Candidate winner{-1, masked};
  for (const auto [token, logit] : kept) {
    if (logit < cutoff) continue;
    const float noise = -std::log(-std::log(token_uniform(sampling.seed, token)));
    const Candidate drawn{token, (logit - best) / sampling.temperature + noise};
    if (ranks_before(drawn, winner)) winner = drawn;
  }
  return winner.token;
}

}  // namespace

Sampled sample_token(std::span<const float> logits, const Sampling& sampling) {
  bool has_nan_or_infinity = false;
  scan(logits, [](float logit) { return !(logit < -masked); }, [&](int32_t /*token*/) { has_nan_or_infinity = true; });
  if (has_nan_or_infinity) return {};
  const bool unmodified = sampling.seen.empty() && sampling.allowed.empty();
  Sampled sampled{.token = unmodified ? pick(logits, sampling) : pick(process_logits(logits, sampling), sampling)};
  if (sampled.token < 0 || sampling.alternatives == 0) return sampled;

  const std::vector<Candidate> top = top_candidates(logits, static_cast<size_t>(sampling.alternatives));
  double sum = 0;
  for (const float logit : logits) sum += std::exp(logit - top[0].logit);
  const float log_total = top[0].logit + static_cast<float>(std::log(sum));
  sampled.log_probability = logits[sampled.token] - log_total;
  for (const auto [token, logit] : top) sampled.alternatives.push_back({token, logit - log_total});
  return sampled;
}

}  // namespace silt
