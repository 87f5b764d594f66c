// The sampler of backend/sampling.h, without sorting. Many blocks apply the penalties and record the maximum of every
// 256 logits; one block per row then reads only the groups that can matter. Probabilities are summed in fixed point, so
// the result is deterministic.
#include "backend/cuda/runtime/math.cuh"
#include "backend/cuda/runtime/run.h"
#include "backend/sampling.h"

namespace silt::cuda {
namespace {

constexpr int group_tokens = 256;
constexpr int process_threads = 256;
constexpr int process_tokens = process_threads / 32 * group_tokens;
constexpr int threads = 512;
constexpr float max_logit_gap = 20;  // as on the host
constexpr float masked = -INFINITY;

struct Group {
  float largest;           // +infinity if any logit is that or NaN
  float total;             // of exp(logit - largest)
  float largest_adjusted;  // after the penalties and the mask
};

struct Logits {
  const float* raw;
  float* adjusted;  // written only for the rows that have penalties or a mask
  Group* groups;
  int width;
  int vocabulary;

  __host__ __device__ int group_count() const { return ceil_div(vocabulary, group_tokens); }
};

__device__ bool adjusts(const SamplingData& sampling) { return sampling.seen_count > 0 || sampling.allowed != nullptr; }

// The grid is [row, tokens]; a warp takes a group.
__global__ void __launch_bounds__(process_threads) process_logits(Logits logits, const SamplingData* all) {
  __shared__ float slice[process_tokens];
  const SamplingData sampling = all[blockIdx.x];
  begin_kernel();
  const int64_t row = blockIdx.x;
  const int block_first = blockIdx.y * process_tokens;
  const int first = block_first + warp_index() * group_tokens + lane_index();
  float own[group_tokens / 32];
  Group group{masked, 0, masked};
#pragma unroll
  for (int i = 0; i < group_tokens / 32; ++i) {
    own[i] = first + 32 * i < logits.vocabulary ? logits.raw[row * logits.width + first + 32 * i] : masked;
    group.largest = fmaxf(group.largest, isnan(own[i]) ? INFINITY : own[i]);
  }
  group.largest_adjusted = group.largest = warp_reduce(group.largest, Max{});
  if (sampling.alternatives > 0 && group.largest > masked) {
    for (const float logit : own) group.total += expf(logit - group.largest);
    group.total = warp_sum(group.total);
  }
  if (adjusts(sampling)) {
#pragma unroll
    for (int i = 0; i < group_tokens / 32; ++i) slice[first - block_first + 32 * i] = own[i];
    __syncthreads();
    for (int index = threadIdx.x; index < sampling.seen_count; index += process_threads) {
      const TokenCount seen = sampling.seen[index];
      if (seen.token < block_first || seen.token >= block_first + process_tokens) continue;
      float& logit = slice[seen.token - block_first];
      if (seen.count > 0) {
        logit = logit > 0 ? logit / sampling.repeat_penalty : __fmul_rn(logit, sampling.repeat_penalty);
        logit -= sampling.presence_penalty + __fmul_rn(sampling.frequency_penalty, static_cast<float>(seen.count));
      }
      logit += seen.bias;
    }
    __syncthreads();
    float largest = masked;
    for (int token = first; token < min(first + group_tokens, logits.vocabulary); token += 32) {
      const bool allowed = sampling.allowed == nullptr || (sampling.allowed[token / 32] >> token % 32 & 1) != 0;
      const float logit = allowed ? slice[token - block_first] : masked;
      logits.adjusted[row * logits.width + token] = logit;
      largest = fmaxf(largest, logit);
    }
    group.largest_adjusted = warp_reduce(largest, Max{});
  }
  if (lane_index() == 0 && first < logits.vocabulary)
    logits.groups[row * logits.group_count() + first / group_tokens] = group;
}

// Maps floats to unsigned integers in the same order, as for a radix sort.
__device__ uint32_t ordered_key(float x) {
  const uint32_t bits = __float_as_uint(x + 0.0F);  // -0 becomes 0
  return bits >> 31 != 0 ? ~bits : bits | 0x80000000U;
}

__device__ float float_of(uint32_t rank) { return __uint_as_float(rank >> 31 != 0 ? rank & 0x7fffffffU : ~rank); }

// A score packed with its token, for argmax: the higher score is larger, and among equals the lower id. 0 is none.
using ScoredToken = unsigned long long;

__device__ ScoredToken scored_token(float score, int token) {
  return ScoredToken{ordered_key(score)} << 32 | ~static_cast<uint32_t>(token);
}
__device__ int token_of(ScoredToken choice) { return static_cast<int>(~static_cast<uint32_t>(choice)); }

// Bitwise binary search for the largest finite cutoff for which enough(cutoff) holds, to `bits` leading bits.
template <class Enough>
__device__ float highest_cutoff(int bits, Enough enough) {
  constexpr uint32_t lowest = 0x00800000U;  // the rank of the lowest finite float
  uint32_t rank = 0;
  for (int bit = 31; bit >= 32 - bits; --bit) {
    if (const uint32_t tried = rank | 1U << bit; tried < lowest || enough(float_of(tried))) rank = tried;
  }
  return float_of(max(rank, lowest));
}

// A row's tokens at or above a cutoff, held by a whole block: one per thread if they are that few, and otherwise
// rescanned on every use.
class Candidates {
 public:
  __device__ Candidates(const Logits& logits, bool adjusted)
      : logits_((adjusted ? logits.adjusted : logits.raw) + int64_t{blockIdx.x} * logits.width),
        groups_(logits.groups + blockIdx.x * logits.group_count()),
        vocabulary_(logits.vocabulary),
        adjusted_(adjusted) {
    for (int group = threadIdx.x; group * group_tokens < vocabulary_; group += threads) {
      own_largest_ = fmaxf(own_largest_, largest_in(group));
    }
  }

  __device__ float best() const { return block_reduce(own_largest_, Max{}, masked); }
  __device__ float logit(int token) const { return logits_[token]; }

  // A lower bound of the logit of that rank, counting from 1.
  __device__ float bound(int rank) const {
    return highest_cutoff(18, [&](float cutoff) { return __syncthreads_count(own_largest_ >= cutoff) >= rank; });
  }

  __device__ void gather(float cutoff) {
    __shared__ int count;
    __shared__ TokenScore list[threads];
    if (threadIdx.x == 0) count = 0;
    __syncthreads();
    scan(cutoff, [&](int token, float logit) {
      if (const int place = atomicAdd(&count, 1); place < threads) list[place] = {token, logit};
    });
    __syncthreads();
    few_ = count <= threads;
    own_ = few_ && static_cast<int>(threadIdx.x) < count ? list[threadIdx.x] : TokenScore{0, masked};
    __syncthreads();
  }

  // These take a cutoff that is no lower than that of gather().
  __device__ int count(float cutoff) const {
    if (few_) return __syncthreads_count(own_.log_probability >= cutoff);
    return static_cast<int>(reduce(cutoff, Sum{}, [](int, float) { return ScoredToken{1}; }));
  }

  template <class Combine, class Function>
  __device__ ScoredToken reduce(float cutoff, Combine combine, Function function) const {
    ScoredToken result = 0;
    if (!few_) {
      scan(cutoff, [&](int token, float logit) { result = combine(result, function(token, logit)); });
    } else if (own_.log_probability >= cutoff) {
      result = function(own_.token, own_.log_probability);
    }
    return block_reduce(result, combine);
  }

 private:
  __device__ float largest_in(int group) const {
    return adjusted_ ? groups_[group].largest_adjusted : groups_[group].largest;
  }

  // Groups go to the warps round-robin, and each lane tests one group's maximum.
  template <class Visit>
  __device__ void scan(float cutoff, Visit visit) const {
    constexpr int warps = threads / 32;
    for (int first = warp_index(); first * group_tokens < vocabulary_; first += threads) {
      const int own_group = first + lane_index() * warps;
      uint32_t wanted =
          __ballot_sync(all_lanes, own_group * group_tokens < vocabulary_ && largest_in(own_group) >= cutoff);
      for (; wanted != 0; wanted &= wanted - 1) {
        const int start = (first + (__ffs(wanted) - 1) * warps) * group_tokens + lane_index();
        float own[group_tokens / 32];
#pragma unroll
        for (int i = 0; i < group_tokens / 32; ++i)
          own[i] = start + 32 * i < vocabulary_ ? logits_[start + 32 * i] : masked;
#pragma unroll
        for (int i = 0; i < group_tokens / 32; ++i) {
          if (own[i] >= cutoff) visit(start + 32 * i, own[i]);
        }
      }
    }
  }

  const float* logits_;
  const Group* groups_;
  int vocabulary_;
  bool adjusted_;
  float own_largest_ = masked;
  bool few_ = false;
  TokenScore own_{};  // with its logit for a score
};

// Top-p by rejection sampling: a sample outside the nucleus is repeated among the larger logits, with the same noise.
__device__ int sample_row(Candidates candidates, const SamplingData& sampling) {
  const float best = candidates.best();
  const float temperature = sampling.temperature;
  if (best == masked) return -1;
  float cutoff = fmaxf(best - __fmul_rn(max_logit_gap, temperature), -0x1.fffffep127F);
  const bool limited = temperature > 0 && sampling.top_k > 0;
  if (limited) cutoff = fmaxf(cutoff, candidates.bound(sampling.top_k));
  candidates.gather(cutoff);
  if (temperature == 0) {
    return token_of(
        candidates.reduce(cutoff, Max{}, [](int token, float logit) { return scored_token(logit, token); }));
  }
  if (limited && candidates.count(cutoff) > sampling.top_k) {
    cutoff =
        highest_cutoff(32, [&](float tried) { return tried <= cutoff || candidates.count(tried) >= sampling.top_k; });
  }
  const auto weight_from = [&](float lowest) {
    return candidates.reduce(lowest, Sum{}, [&](int, float logit) {
      return static_cast<ScoredToken>(expf((logit - best) / temperature) * 0x1p40F);
    });
  };
  const double nucleus = sampling.top_p < 1 ? sampling.top_p * static_cast<double>(weight_from(cutoff)) : 0;
  if (sampling.min_p > 0) cutoff = fmaxf(cutoff, fminf(best, best + __fmul_rn(temperature, logf(sampling.min_p))));
  while (true) {
    const int token = token_of(candidates.reduce(cutoff, Max{}, [&](int token, float logit) {
      return scored_token((logit - best) / temperature - logf(-logf(token_uniform(sampling.seed, token))), token);
    }));
    if (token < 0 || sampling.top_p >= 1 || candidates.logit(token) == best) return token;
    cutoff = float_of(ordered_key(candidates.logit(token)) + 1);
    if (static_cast<double>(weight_from(cutoff)) < nucleus) return token;
  }
}

// A block takes a row.
__global__ void __launch_bounds__(threads) sample_rows(Logits logits, const SamplingData* all, SampleResult* samples) {
  const SamplingData sampling = all[blockIdx.x];
  begin_kernel();
  Candidates raw(logits, false);
  const float best = raw.best();
  const int token = best == INFINITY ? -1 : sample_row(adjusts(sampling) ? Candidates(logits, true) : raw, sampling);
  SampleResult& sample = samples[blockIdx.x];
  float log_probability = 0;
  int count = 0;
  if (token >= 0 && sampling.alternatives > 0) {
    float total = 0;
    for (int index = threadIdx.x; index < logits.group_count(); index += threads) {
      const Group group = logits.groups[blockIdx.x * logits.group_count() + index];
      total += group.total * expf(group.largest - best);
    }
    const float log_total = best + logf(block_reduce(total, Sum{}));
    const float cutoff = raw.bound(sampling.alternatives);
    raw.gather(cutoff);
    ScoredToken own = 0;
    for (ScoredToken last = ~ScoredToken{0}; count < sampling.alternatives; ++count) {
      last = raw.reduce(cutoff, Max{}, [&](int other, float logit) {
        return scored_token(logit, other) < last ? scored_token(logit, other) : 0;
      });
      if (last == 0) break;
      if (threadIdx.x == count) own = last;
    }
    if (own != 0) sample.alternatives[threadIdx.x] = {token_of(own), float_of(own >> 32) - log_total};
    log_probability = raw.logit(token) - log_total;
  }
  if (threadIdx.x != 0) return;
  sample.token = token;
  sample.log_probability = log_probability;
  sample.count = count;
}

}  // namespace

void enqueue(const Sample& op, Run& run) {
  const int rows = run.rows(op.logits);
  Logits logits{.raw = run.at(op.logits), .width = run.width(op.logits), .vocabulary = op.vocabulary};
  logits.adjusted = run.scratch.take<float>(int64_t{rows} * logits.width);
  logits.groups = run.scratch.take<Group>(int64_t{rows} * logits.group_count());
  if (run.batch.sampling == nullptr) return;
  run.launch(process_logits, {dim3(rows, ceil_div(op.vocabulary, process_tokens)), process_threads}, logits,
             run.batch.sampling);
  run.launch(sample_rows, {dim3(rows), threads}, logits, run.batch.sampling, run.samples);
}

}  // namespace silt::cuda
