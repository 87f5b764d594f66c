// How a row's logits choose its experts and their weights. All kernels share this, so that they get the same bits.
#pragma once

#include "backend/cuda/runtime/math.cuh"
#include "graph/ops.h"

namespace silt::cuda {

// Called by a warp. Lane s gets the expert of rank s, for the first `slots`.
template <int each>
__device__ __forceinline__ int warp_top_k(const float* logits, int count, int slots) {
  uint32_t keys[each];  // ordered as the logits are; 0 once taken
#pragma unroll
  for (int i = 0; i < each; ++i) {
    const int expert = 32 * i + lane_index();
    const uint32_t bits = __float_as_uint(logits[min(expert, count - 1)]);
    keys[i] = expert < count ? max(bits >> 31 != 0 ? ~bits : bits | 0x80000000U, 1U) : 0;
  }
  int choice = 0;
  for (int slot = 0; slot < slots; ++slot) {
    uint32_t best = 0;
#pragma unroll
    for (const uint32_t key : keys) best = max(best, key);
    best = __reduce_max_sync(all_lanes, best);
    int expert = Experts::max_experts;
#pragma unroll
    for (int i = each - 1; i >= 0; --i) expert = keys[i] == best ? 32 * i + lane_index() : expert;
    expert = __reduce_min_sync(all_lanes, expert);
#pragma unroll
    for (int i = 0; i < each; ++i) keys[i] = expert == 32 * i + lane_index() ? 0 : keys[i];
    if (lane_index() == slot) choice = expert;
  }
  return choice;
}

struct RoutingSoftmax {
  const float* logits;
  float largest;
  float inverse_total;

  // Called by a warp whose first `used` lanes hold the choices.
  __device__ RoutingSoftmax(const float* of, int count, int used, bool normalized, int choice) : logits(of) {
    const float logit = lane_index() < used ? logits[choice] : -INFINITY;
    largest = __shfl_sync(all_lanes, logit, 0);
    float total = normalized ? expf(logit - largest) : 0;
    for (int expert = lane_index(); !normalized && expert < count; expert += 32)
      total += expf(logits[expert] - largest);
    inverse_total = 1 / warp_sum(total);
  }

  __device__ float probability(int expert) const { return __fmul_rn(expf(logits[expert] - largest), inverse_total); }
};

}  // namespace silt::cuda
