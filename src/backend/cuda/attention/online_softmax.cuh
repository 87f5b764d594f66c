// FlashAttention's running softmax, in a warp's accumulator fragments.
#pragma once

#include "backend/cuda/runtime/tile.cuh"

namespace silt::cuda {

inline constexpr float min_score = -1e30F;  // finite, so that differences are never NaN

// The online softmax of a warp's 16 queries. Scores are in base 2.
template <int size>
struct OnlineSoftmax {
  float accumulator[size / 8][4] = {};
  float row_max[2] = {min_score, min_score};
  float row_sums[2] = {};  // of this lane's keys

  // Turns scores into unnormalised probabilities. Query r sees the keys before first_masked + r * mask_step.
  template <int pieces>
  __device__ __forceinline__ void update(float (&scores)[pieces][4], float scale, int first_masked, int mask_step) {
    if (first_masked < 8 * pieces) {
#pragma unroll
      for (int i = 0; i < 4 * pieces; ++i) {
        const bool masked = result_column(i / 4, i % 4) >= first_masked + result_row(i % 4) * mask_step;
        if (masked) scores[i / 4][i % 4] = -INFINITY;
      }
    }
    float rescale[2];
#pragma unroll
    for (int side = 0; side < 2; ++side) {
      float new_max = -INFINITY;
#pragma unroll
      for (int i = 0; i < 2 * pieces; ++i) new_max = fmaxf(new_max, scores[i / 2][2 * side + i % 2]);
      new_max = fmaxf(row_max[side], warp_reduce<4>(new_max, Max{}) * scale);
      rescale[side] = fast_exp2(row_max[side] - new_max);
      row_max[side] = new_max;
      float total = 0;
#pragma unroll
      for (int i = 0; i < 2 * pieces; ++i) {
        float& score = scores[i / 2][2 * side + i % 2];
        total += score = fast_exp2(fmaf(score, scale, -new_max));
      }
      row_sums[side] = fmaf(row_sums[side], rescale[side], total);
    }
    if (!__any_sync(all_lanes, rescale[0] != 1 || rescale[1] != 1)) return;
#pragma unroll
    for (int i = 0; i < size / 2; ++i) accumulator[i / 4][i % 4] *= rescale[i % 4 / 2];
  }

  // Normalises, and writes those of the warp's rows and columns that exist.
  __device__ __forceinline__ void store(float* out, int stride, int rows, int columns) const {
#pragma unroll
    for (int side = 0; side < 2; ++side) {
      const float total = warp_sum<4>(row_sums[side]);
      const int row = result_row(2 * side);
#pragma unroll
      for (int piece = 0; piece < size / 8; ++piece) {
        const int column = result_column(piece, 0);
        if (row >= rows || column >= columns) continue;
        const float2 sums{accumulator[piece][2 * side], accumulator[piece][2 * side + 1]};
        *reinterpret_cast<float2*>(out + int64_t{row} * stride + column) = sums * (1 / total);
      }
    }
  }
};

}  // namespace silt::cuda
