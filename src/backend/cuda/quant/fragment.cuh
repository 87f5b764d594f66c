// What the dequantisers share: a lane decodes its part of a packed block group by group, into MMA fragments.
#pragma once

#include "backend/cuda/runtime/math.cuh"
#include "backend/cuda/runtime/weights.h"

namespace silt::cuda {

inline constexpr int packed_block_groups = 4;

// Pair p of a group lies in the lane's row (side) p % 2, at column 2 * (p / 2). Four pairs are one A fragment.
inline constexpr int group_pairs = 16;

// Stored scales are multiplied by 2^24, to undo the codes' exponent; stored offsets by 2^10, to stay normal numbers.
inline constexpr float scale_gain = 0x1p24F;
inline constexpr float offset_gain = 0x1p10F;

__device__ constexpr Half2 power_of_two(int exponent) { return (15 + exponent) * 0x04000400U; }

__device__ __forceinline__ Half2 broadcast(Half2 pair, int half) {
  return half == 0 ? broadcast_low(pair) : broadcast_high(pair);
}

// The lane's four words of each plane.
template <int count>
__device__ __forceinline__ void load_planes(uint32_t (&words)[count], const std::byte* planes) {
#pragma unroll
  for (int plane = 0; plane < count / 4; ++plane) {
    const uint4 v = reinterpret_cast<const uint4*>(planes + plane * plane_bytes)[lane_index()];
    words[4 * plane] = v.x;
    words[4 * plane + 1] = v.y;
    words[4 * plane + 2] = v.z;
    words[4 * plane + 3] = v.w;
  }
}

}  // namespace silt::cuda
