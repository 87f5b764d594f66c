// The host's sampler. A GPU's sampler follows the same steps:
//
// 1. For each seen token: divide a positive logit by the repeat penalty or multiply a negative one, then subtract
//    presence + frequency * count. Add the biases. Apply the token mask. At temperature 0, take the argmax.
// 2. Top-k keeps the logits that are at least the k-th largest.
// 3. Among those, with p = softmax(logit / temperature), top-p keeps a token if the larger logits' p sum to less than
//    top_p, and min-p keeps it if its p is at least min_p times the largest. The largest always stays.
// 4. Gumbel-max: take the argmax of logit / temperature + gumbel(seed, token). The noise is counter-based, so a sample
//    needs no sorting and no generator state, and is the same in any batch.
#pragma once

#include <span>

#include "backend/batch.h"

#ifdef __CUDACC__
#define SILT_ANY_DEVICE __host__ __device__
#else
#define SILT_ANY_DEVICE
#endif

namespace silt {

// In (0, 1), from SplitMix64. The Gumbel noise is -log(-log(this)).
SILT_ANY_DEVICE inline float token_uniform(uint64_t seed, int32_t token) {
  uint64_t z = seed + (static_cast<uint64_t>(token) + 1) * 0x9E3779B97F4A7C15ULL;
  z = (z ^ (z >> 30U)) * 0xBF58476D1CE4E5B9ULL;
  z = (z ^ (z >> 27U)) * 0x94D049BB133111EBULL;
  return (static_cast<float>((z ^ (z >> 31U)) >> 41U) + 0.5F) * 0x1p-23F;
}

// `logits` holds no padding.
Sampled sample_token(std::span<const float> logits, const Sampling& sampling);

}  // namespace silt
