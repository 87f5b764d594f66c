// Polled buffers, through which the matmuls of a chain pass their outputs. chain.h describes the protocol.
#pragma once

#include "backend/cuda/chain/chain.h"
#include "backend/cuda/runtime/math.cuh"

namespace silt::cuda {

__device__ inline uint32_t highest_word(float x) { return __float_as_uint(x); }
__device__ inline uint32_t highest_word(float4 v) {
  return max(max(highest_word(v.x), highest_word(v.y)), max(highest_word(v.z), highest_word(v.w)));
}
__device__ inline uint32_t highest_word(const Float8& x) { return max(highest_word(x.low), highest_word(x.high)); }

__device__ inline bool is_polled(const Chain& chain, const void* at) {
  return static_cast<size_t>(static_cast<const std::byte*>(at) - chain.polled.data()) < chain.polled.size();
}

// Called by a whole warp. Reloads `numbers` from `from` until no lane holds `not_ready`.
template <class Numbers>
__device__ __forceinline__ void poll_until_ready(Numbers& numbers, const Numbers* from, bool polls) {
  while (__any_sync(all_lanes, polls && highest_word(numbers) == not_ready))
    load_relaxed_if(polls && highest_word(numbers) == not_ready, numbers, from);
}

// A lane's part of a chunk. Two lanes share each 32-byte L2 sector; see deinterleave().
struct ChunkPart {
  const float* from;
  bool has_low;
  bool has_high;

  ChunkPart() = default;
  __device__ ChunkPart(const float* chunk, bool whole, uint32_t lane)
      : from(chunk + lane / 2 * 16 + lane % 2 * 4), has_low(whole), has_high(whole) {}

  // `columns` counts from the chunk's start to the row's end.
  __device__ ChunkPart(const float* chunk, int columns, uint32_t lane) : ChunkPart(chunk, true, lane) {
    has_low = columns > static_cast<int>(lane / 2 * 16);
    has_high = columns > static_cast<int>(lane / 2 * 16 + 8);
  }

  __device__ void load_relaxed(Float8& x, bool wanted) const {
    load_relaxed_if(wanted && has_low, x.low, reinterpret_cast<const float4*>(from));
    load_relaxed_if(wanted && has_high, x.high, reinterpret_cast<const float4*>(from + 8));
  }
};

// Called by a whole warp. Turns the ChunkParts into the lane's eight neighbouring columns.
__device__ inline Float8 deinterleave(const Float8& x, uint32_t lane) {
  const bool odd = lane % 2 == 1;
  const float4 other = each(odd ? x.low : x.high, [](float sent) { return __shfl_xor_sync(all_lanes, sent, 1); });
  return {odd ? other : x.low, odd ? x.high : other};
}

// Called by a whole warp. Loads the parts, and reloads all late ones together so that their latencies overlap. While
// many are late it polls only one value, or the blocks together would saturate the L2 cache's queues.
template <int count, class ByMail>
__device__ __forceinline__ void poll_chunks(Float8 (&x)[count], const ChunkPart (&parts)[count], ByMail polls) {
  constexpr int few_lanes = 16;
#pragma unroll
  for (int i = 0; i < count; ++i) parts[i].load_relaxed(x[i] = {}, true);
  while (true) {
    bool late[count];
    const float* watched = nullptr;
#pragma unroll
    for (int i = 0; i < count; ++i) {
      late[i] = polls(i) && highest_word(x[i]) == not_ready;
      if (late[i]) watched = parts[i].from;
    }
    const uint32_t lanes = __ballot_sync(all_lanes, watched != nullptr);
    if (lanes == 0) return;
    if (__popc(lanes) > few_lanes) {
      float number = __uint_as_float(not_ready);
      poll_until_ready(number, watched, lane_index() == __ffs(lanes) - 1);
    }
#pragma unroll
    for (int i = 0; i < count; ++i) parts[i].load_relaxed(x[i], late[i]);
  }
}

// Called by `warps` warps of each block.
__device__ inline void reset_polled(std::span<std::byte> polled, int warp, int warps) {
  for (size_t at = (blockIdx.x * warps + warp) * 32 + lane_index(); at < polled.size() / 16;
       at += gridDim.x * warps * 32)
    reinterpret_cast<uint4*>(polled.data())[at] = {not_ready, not_ready, not_ready, not_ready};
}

}  // namespace silt::cuda
