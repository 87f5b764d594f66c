// The step of a StreamWrite for one stream of one row. Its own kernel and a chain share it, and so give the same bits.
#pragma once

#include "backend/cuda/chain.h"
#include "backend/cuda/math.cuh"

namespace silt::cuda {

inline constexpr int stream_threads = 512;

// By a block's first stream_threads. The slot counts the streams of all rows.
__device__ __forceinline__ void write_stream(const StreamWrite& op, int slot) {
  __shared__ float of_warp[stream_threads / 32];
  const int64_t start = int64_t{slot} * op.width;
  const float* y = op.y + int64_t{slot / op.streams} * op.width;
  const float* scale = op.scale + slot % op.streams * op.width;
  const float strength = op.gates != nullptr ? op.gain * sigmoid(op.gates[slot]) : 1;
  const auto written = [&](int column) {
    const float4 x = op.x != nullptr ? vector_at(op.x + start + column) : float4{};
    return op.y != nullptr ? add_scaled(x, vector_at(y + column), strength) : x;
  };
  // The reads of a batch are all under way before the first write, which the compiler would not arrange.
  const auto each_batch = [&](bool scaled, auto use) {
    constexpr int batch = 3;
    constexpr int step = 4 * stream_threads;
    for (int first = 4 * fresh_thread_index(); first < op.width; first += batch * step) {
      float4 x[batch];
      float4 scales[batch];
#pragma unroll
      for (int i = 0; i < batch; ++i) {
        const int column = min(first + i * step, op.width - 4);
        x[i] = written(column);
        scales[i] = scaled ? vector_at(scale + column) : float4{};
      }
#pragma unroll
      for (int i = 0; i < batch; ++i) {
        if (first + i * step < op.width) use(start + first + i * step, x[i], scales[i]);
      }
    }
  };
  float factor = 0;
  if (op.normed != nullptr) {
    float squares = 0;
    each_batch(false, [&](int64_t, float4 x, float4) { squares = dot(x, x, squares); });
    squares = warp_sum(squares);
    sync_first_threads<stream_threads>();
    if (lane_index() == 0) of_warp[warp_index()] = squares;
    sync_first_threads<stream_threads>();
    squares = warp_sum<stream_threads / 32>(of_warp[lane_index() % (stream_threads / 32)]);
    factor = inverse_rms(squares, op.width, op.epsilon);
  }
  each_batch(op.normed != nullptr, [&](int64_t at, float4 x, float4 own_scale) {
    if (op.normed != nullptr) vector_at(op.normed + at) = x * factor * own_scale;
    if (op.out != nullptr) vector_at(op.out + at) = x;
  });
}

}  // namespace silt::cuda
