// The prologue and epilogue steps of a matmul. All kernels share them, so that their results are bit-identical. A warp
// takes one chunk of a row, and a lane eight neighbouring columns.
#pragma once

#include "backend/cuda/matmul/matmul.h"
#include "backend/cuda/runtime/math.cuh"

namespace silt::cuda {

inline constexpr int chunk_loads = chunk_columns / 8;  // of 16 bytes of F16

// The bits of the largest magnitude.
__device__ inline uint32_t abs_max_bits(const Float8& x) {
  const auto of = [](float4 v) { return fmaxf(fmaxf(fabsf(v.x), fabsf(v.y)), fmaxf(fabsf(v.z), fabsf(v.w))); };
  return __float_as_uint(fmaxf(of(x.low), of(x.high)));
}

// The power of two that brings a magnitude between 2^14 and 2^15, and its inverse.
struct Prescale {
  float up;
  float down;

  __device__ explicit Prescale(uint32_t largest) {
    const uint32_t exponent = max(largest >> 23, 32U) - 14;
    up = __uint_as_float((254 - exponent) << 23);
    down = __uint_as_float(exponent << 23);
  }
};

// Where the lane's eight columns go among a chunk's 32 loads, in the order in which a warp decodes weights.
__device__ inline int decoded_place(int lane) { return lane % 8 * 4 + lane / 8; }

struct RoundedChunk {
  uint4 halves;  // the lane's
  float factor;
  float squares = 0;

  // `scale` counts only under a norm.
  __device__ RoundedChunk(Float8 x, bool norm, const Float8& scale) {
    if (norm) {
      squares = warp_sum(dot(x, x));
      x = x * scale;
    }
    const Prescale gain(__reduce_max_sync(all_lanes, abs_max_bits(x)));
    halves = to_half8(x, gain.up);
    factor = gain.down;
  }
};

// `index` counts the chunks of all rows.
__device__ inline void stage_chunk(const Operand& operand, uint4* place, int index, Float8 x, bool norm,
                                   const Float8& scale) {
  const RoundedChunk rounded(x, norm, scale);
  *place = rounded.halves;
  if (lane_index() == 0) {
    operand.factors[index] = rounded.factor;
    operand.squares[index] = rounded.squares;
  }
}

// Stages a chunk into an operand that is read in groups of rows.
__device__ inline void stage_grouped(const Operand& operand, int row, int chunk, int chunks, const Float8& x,
                                     bool norm = false, const Float8& scale = {}) {
  const int load = (row / operand.group_rows * chunks + chunk) * 8 + lane_index() % 8;
  uint4* place = operand.halves + (load * operand.group_rows + row % operand.group_rows) * 4 + lane_index() / 8;
  stage_chunk(operand, place, row * chunks + chunk, x, norm, scale);
}

// Transposes the 4 x 4 words of the lanes that are 8 apart.
__device__ inline uint4 transpose_quarters(uint4 v) {
  const auto exchange = [](uint32_t& low, uint32_t& high, int bit) {
    const bool is_upper = (lane_index() & bit) != 0;
    const uint32_t received = __shfl_xor_sync(all_lanes, is_upper ? low : high, bit);
    (is_upper ? low : high) = received;
  };
  exchange(v.x, v.z, 16);
  exchange(v.y, v.w, 16);
  exchange(v.x, v.y, 8);
  exchange(v.z, v.w, 8);
  return v;
}

// For either GEMM. Along WGMMA's K, 16 bytes hold one pair of columns from each quarter of the chunk.
__device__ inline void stage_for_gemm(const GroupedOperand& operand, int row, int chunk, int chunks, const Float8& x,
                                      bool norm, const Float8& scale) {
  if (!operand.is_swizzled) return stage_grouped(operand, row, chunk, chunks, x, norm, scale);
  const RoundedChunk rounded(x, norm, scale);
  const int pair = decoded_place(lane_index());
  const int block = row / operand.group_rows * chunks + chunk;
  const int own_row = row % operand.group_rows;
  operand.halves[((block * 4 + pair / 8) * operand.group_rows + own_row) * 8 + (pair ^ row) % 8] =
      transpose_quarters(rounded.halves);
  if (lane_index() == 0) {
    const int place = own_row / 16 * 16 + row % 8 / 2 * 4 + row / 8 % 2 * 2 + row % 2;  // a lane reads four at once
    operand.factors[block * operand.group_rows + place] = rounded.factor;
    operand.squares[row * chunks + chunk] = rounded.squares;
  }
}

// RMSNorm's factor for a row, or 1 without a norm. Called by a whole warp.
__device__ inline float norm_factor(const Input& input, const float* squares, int row) {
  if (input.norm_scale == nullptr) return 1;
  float sum = 0;
#pragma unroll 1
  for (int chunk = lane_index(); chunk < input.chunks(); chunk += 32) sum += squares[row * input.chunks() + chunk];
  return inverse_rms(warp_sum(sum), input.columns, input.epsilon);
}

// The same bits by one thread.
__device__ inline float thread_norm_factor(const Input& input, const float* squares, int row) {
  if (input.norm_scale == nullptr) return 1;
  float sums[32] = {};
#pragma unroll 1
  for (int first = 0; first < input.chunks(); first += 32) {
#pragma unroll
    for (int i = 0; i < 32; ++i) sums[i] += first + i < input.chunks() ? squares[row * input.chunks() + first + i] : 0;
  }
#pragma unroll
  for (int i = 31; i > 0; --i) sums[i - (i >= 16 ? 16 : i >= 8 ? 8 : i >= 4 ? 4 : i >= 2 ? 2 : 1)] += sums[i];
  return inverse_rms(sums[0], input.columns, input.epsilon);
}

__device__ inline float scale_sum(float sum, float matrix_scale, float row_factor) {
  return __fmul_rn(__fmul_rn(sum, matrix_scale), row_factor);
}

__device__ inline float bias_of(const MatmulSegment& segment, int column) {
  return segment.bias == nullptr ? 0 : segment.bias[column];
}

__device__ inline float swiglu(float gate, float up) { return __fmul_rn(silu(gate), up); }

__device__ inline float gate_stream(float sum, float matrix_scale, float x) {
  return __fmul_rn(sigmoid(__fmul_rn(sum, matrix_scale)), x);
}

// Sums part(0) to part(7) as a tree. The parts are a matmul's K splits, or the streams of a ReadStreams.
template <class Part>
__device__ __forceinline__ auto pairwise_sum(Part part) {
  return ((part(0) + part(4)) + (part(2) + part(6))) + ((part(1) + part(5)) + (part(3) + part(7)));
}

// The segment that a block works on.
template <class Segmented>
__device__ int segment_of_block(const Segmented& matmul, int block) {
  int index = 0;
#pragma unroll
  for (int next = 1; next < Matmul::max_segments; ++next) {
    if (matmul.segments[next].blocks > 0 && block >= matmul.segments[next].first_block) index = next;
  }
  return index;
}

}  // namespace silt::cuda
