// Reductions and small functions that kernels share. Every reduction has a fixed order, so it is deterministic.
#pragma once

#include <cmath>

#include "backend/cuda/runtime/device.h"
#include "backend/cuda/runtime/instructions.cuh"

namespace silt::cuda {

inline constexpr unsigned all_lanes = 0xffffffffU;

__device__ inline int lane_index() { return threadIdx.x % 32; }
__device__ inline int warp_index() { return threadIdx.x / 32; }

// The same as a warp-uniform value, which the compiler can keep in uniform registers along with all that derives from
// it.
__device__ inline int uniform_warp_index() { return __shfl_sync(all_lanes, warp_index(), 0); }

// The PDL prologue of a kernel that has nothing to prefetch.
__device__ inline void begin_kernel() {
  release_next_kernel();
  await_inputs();
}

struct Sum {
  template <class Number>
  __device__ Number operator()(Number a, Number b) const {
    return a + b;
  }
};

struct Max {
  template <class Number>
  __device__ Number operator()(Number a, Number b) const {
    return a > b ? a : b;
  }
};

// Butterfly all-reduce over each group of `lanes` neighbouring lanes.
template <int lanes = 32, class Number, class Combine>
__device__ Number warp_reduce(Number value, Combine combine) {
#pragma unroll
  for (int distance = lanes / 2; distance > 0; distance /= 2) {
    value = combine(value, __shfl_xor_sync(all_lanes, value, distance));
  }
  return value;
}

template <int lanes = 32>
__device__ float warp_sum(float value) {
  return warp_reduce<lanes>(value, Sum{});
}

__device__ inline float warp_inclusive_scan(float value) {
#pragma unroll
  for (int distance = 1; distance < 32; distance *= 2) {
    const float before = __shfl_up_sync(all_lanes, value, distance);
    if (lane_index() >= distance) value += before;
  }
  return value;
}

// All threads get the result.
template <class Number, class Combine>
__device__ Number block_reduce(Number value, Combine combine, Number identity = 0) {
  __shared__ Number of_warp[32];
  value = warp_reduce(value, combine);
  __syncthreads();
  if (lane_index() == 0) of_warp[warp_index()] = value;
  __syncthreads();
  return warp_reduce(lane_index() < static_cast<int>(blockDim.x / 32) ? of_warp[lane_index()] : identity, combine);
}

__device__ inline float sigmoid(float x) { return __fdividef(1.0F, 1.0F + __expf(-x)); }
__device__ inline float silu(float x) { return __fmul_rn(x, sigmoid(x)); }

__device__ inline float softplus(float x) { return fmaxf(x, 0) + log1pf(expf(-fabsf(x))); }

__device__ inline float silu_derivative(float x) {
  const float s = sigmoid(x);
  return s * (1 + x * (1 - s));
}

__device__ inline float inverse_rms(float squares, int count, float epsilon) {
  return rsqrtf(__fadd_rn(squares / static_cast<float>(count), epsilon));
}

__device__ inline float4& vector_at(float* memory) { return *reinterpret_cast<float4*>(memory); }
__device__ inline float4 vector_at(const float* memory) { return *reinterpret_cast<const float4*>(memory); }

// The lane's four elements of a vector of up to 128, or zeros.
__device__ inline float4 lane_vector(const float* vector, int size) {
  return 4 * lane_index() < size ? vector_at(vector + 4 * lane_index()) : float4{};
}

__device__ inline void set_lane_vector(float* vector, int size, float4 value) {
  if (4 * lane_index() < size) vector_at(vector + 4 * lane_index()) = value;
}

__device__ inline float4 operator+(float4 a, float4 b) { return {a.x + b.x, a.y + b.y, a.z + b.z, a.w + b.w}; }
__device__ inline float4 operator*(float4 a, float4 b) { return {a.x * b.x, a.y * b.y, a.z * b.z, a.w * b.w}; }
__device__ inline float4 operator*(float4 a, float b) { return {a.x * b, a.y * b, a.z * b, a.w * b}; }

__device__ inline float2 operator*(float2 a, float b) { return {a.x * b, a.y * b}; }

// sum + a * b
__device__ inline float2 add_scaled(float2 sum, float2 a, float b) {
  return {fmaf(a.x, b, sum.x), fmaf(a.y, b, sum.y)};
}
__device__ inline float4 add_scaled(float4 sum, float4 a, float b) {
  return {fmaf(a.x, b, sum.x), fmaf(a.y, b, sum.y), fmaf(a.z, b, sum.z), fmaf(a.w, b, sum.w)};
}

__device__ inline float dot(float4 a, float4 b, float sum = 0) {
  return fmaf(a.w, b.w, fmaf(a.z, b.z, fmaf(a.y, b.y, fmaf(a.x, b.x, sum))));
}

template <class Function>
__device__ float4 each(float4 v, Function function) {
  return {function(v.x), function(v.y), function(v.z), function(v.w)};
}

// Never contracted with a later addition.
__device__ inline float4 rounded_product(float4 v, float factor) {
  return each(v, [=](float x) { return __fmul_rn(x, factor); });
}

__device__ inline uint16_t to_half(float value) { return static_cast<uint16_t>(pack_half2(value, 0)); }

struct Float8 {
  float4 low;
  float4 high;

  // For an index that is known at compile time.
  __device__ float& operator[](int i) {
    float4& v = i < 4 ? low : high;
    return i % 4 == 0 ? v.x : i % 4 == 1 ? v.y : i % 4 == 2 ? v.z : v.w;
  }
};

__device__ inline Float8 operator*(const Float8& a, const Float8& b) { return {a.low * b.low, a.high * b.high}; }
__device__ inline Float8 operator*(const Float8& a, float b) { return {a.low * b, a.high * b}; }
__device__ inline Float8 operator+(const Float8& a, const Float8& b) { return {a.low + b.low, a.high + b.high}; }
__device__ inline float dot(const Float8& a, const Float8& b) { return dot(a.high, b.high, dot(a.low, b.low)); }

__device__ inline Float8 add_scaled(const Float8& sum, const Float8& a, float b) {
  return {add_scaled(sum.low, a.low, b), add_scaled(sum.high, a.high, b)};
}

// From a multiple of 8; zeros past the row's end.
__device__ inline Float8 load_float8(const float* row, int column, int width) {
  if (column >= width) return {};
  if (width % 8 == 0) return {vector_at(row + column), vector_at(row + column + 4)};
  const auto at = [&](int i) { return column + i < width ? row[column + i] : 0.0F; };
  return {{at(0), at(1), at(2), at(3)}, {at(4), at(5), at(6), at(7)}};
}

// The same, for a width that is a multiple of 8.
__device__ inline Float8 load_aligned_float8(const float* row, int column, int width) {
  return column < width ? Float8{vector_at(row + column), vector_at(row + column + 4)} : Float8{};
}

__device__ inline uint4 to_half8(const Float8& x, float gain = 1) {
  const float4 low = x.low * gain;
  const float4 high = x.high * gain;
  return {pack_half2(low.x, low.y), pack_half2(low.z, low.w), pack_half2(high.x, high.y), pack_half2(high.z, high.w)};
}

__device__ inline void store_aligned_float8(float* row, int column, int width, const Float8& x) {
  if (column >= width) return;
  vector_at(row + column) = x.low;
  vector_at(row + column + 4) = x.high;
}

__device__ inline float4 from_half4(Half2 a, Half2 b) {
  return {from_half(a), from_half(a >> 16), from_half(b), from_half(b >> 16)};
}
__device__ inline Float8 from_half8(uint4 v) { return {from_half4(v.x, v.y), from_half4(v.z, v.w)}; }

}  // namespace silt::cuda
