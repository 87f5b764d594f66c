// What DeltaNet's kernels share: the op as they see it, the convolution, and a state matrix in a block's registers.
#pragma once

#include "backend/cuda/math.cuh"
#include "backend/cuda/run.h"

namespace silt::cuda {

inline constexpr int most_vector_size = 128;
inline constexpr int past_inputs = DeltaNet::taps - 1;
inline constexpr float l2_epsilon = 1e-6F;

// A row's channels are vectors: a query for each key head, a key for each, and a value for each value head.
struct Recurrence {
  const float* qkv;
  const float* z;
  const float* a;
  const float* b;
  const float* taps;
  const float* decay;
  const float* dt_bias;
  const float* norm_scale;
  float* out;
  int64_t state_offset;
  float epsilon;
  int key_heads;
  int value_heads;
  int key_size;
  int value_size;
  bool tiled;
  bool sigmoid_gate;

  __device__ float4 out_gate(float4 z) const { return sigmoid_gate ? each(z, sigmoid) : each(z, silu); }
  __device__ float4 out_gate_slope(float4 z) const {
    return sigmoid_gate ? each(z, sigmoid) * each(z * -1, sigmoid) : each(z, silu_slope);
  }

  __host__ __device__ int vectors() const { return 2 * key_heads + value_heads; }
  __host__ __device__ int channels() const { return value_channel(value_heads); }
  __device__ int key_head(int head) const { return tiled ? head % key_heads : head / (value_heads / key_heads); }

  // Where a value head's vectors start in a row of channels.
  __device__ int query_channel(int head) const { return key_head(head) * key_size; }
  __device__ int key_channel(int head) const { return (key_heads + key_head(head)) * key_size; }
  __host__ __device__ int value_channel(int head) const { return 2 * key_heads * key_size + head * value_size; }

  __device__ int vector_size(int vector) const { return vector < 2 * key_heads ? key_size : value_size; }
  __device__ int vector_channel(int vector) const {
    return vector < 2 * key_heads ? vector * key_size : value_channel(vector - 2 * key_heads);
  }
  __device__ float query_length() const { return rsqrtf(static_cast<float>(key_size)); }
  __device__ float vector_length(int vector) const { return vector < key_heads ? query_length() : 1; }

  __device__ int64_t matrix_at(int head) const { return state_offset + head * key_size * value_size; }
  __device__ int64_t window_at(int input) const { return matrix_at(value_heads) + input * channels(); }
  __device__ int64_t gate_at(int64_t row, int head) const { return row * value_heads + head; }
  __device__ int64_t out_at(int64_t row, int head) const { return gate_at(row, head) * value_size; }

  __device__ float time_step(int row, int head) const { return a[gate_at(row, head)] + dt_bias[head]; }
  __device__ float log_decay(int row, int head) const { return decay[head] * softplus(time_step(row, head)); }
  __device__ float beta(int row, int head) const { return sigmoid(b[gate_at(row, head)]); }

  // The convolution's inputs from a channel on, or none for zeros. The row may lie before the span's first.
  __device__ const float* inputs(const SpanData& span, int row, int channel) const {
    if (row >= span.first_row) return qkv + int64_t{row} * channels() + channel;
    if (span.state_in == nullptr) return nullptr;
    return span.state_in + window_at(row - span.first_row + past_inputs) + channel;
  }
};

inline Recurrence describe_recurrence(const DeltaNet& op, const Run& run) {
  return {.qkv = run.at(op.qkv),
          .z = run.at(op.z),
          .a = run.at(op.a),
          .b = run.at(op.b),
          .taps = floats_of(op.convolution),
          .decay = floats_of(op.decay),
          .dt_bias = floats_of(op.dt_bias),
          .norm_scale = floats_of(op.norm.scale),
          .out = run.at(op.out),
          .state_offset = op.state_offset,
          .epsilon = op.norm.epsilon,
          .key_heads = op.key_heads,
          .value_heads = op.value_heads,
          .key_size = op.key_size,
          .value_size = op.value_size,
          .tiled = op.order == HeadOrder::tiled,
          .sigmoid_gate = op.sigmoid_gate};
}

inline constexpr int convolving_threads = 256;

inline LaunchShape convolving_shape(const Recurrence& op, const Run& run) {
  return {dim3(run.batch.row_tile_count, op.vectors()), convolving_threads};
}

// Blocks are [row tile, vector], and a warp takes eight rows. Calls use(row, the lane's four sums before silu).
template <class Use>
__device__ __forceinline__ void convolve_rows(const Recurrence& op, const BatchView& batch, Use use) {
  constexpr int rows = RowTile::most_rows / (convolving_threads / 32);
  const RowTile tile = batch.row_tiles[blockIdx.x];
  const SpanData span = batch.spans[batch.rows[tile.first_row].span];
  const int first = tile.first_row + warp_index() * rows;
  const int end = tile.first_row + tile.rows;
  const bool present = 4 * lane_index() < op.vector_size(blockIdx.y);
  const int channel = op.vector_channel(blockIdx.y) + 4 * lane_index();
  float4 taps[4];
#pragma unroll
  for (int i = 0; i < 4; ++i) taps[i] = present ? vector_at(op.taps + (channel + i) * DeltaNet::taps) : float4{};
  begin_kernel();
  float4 x[past_inputs + rows];
#pragma unroll
  for (int i = 0; i < past_inputs + rows; ++i) {
    const int row = first - past_inputs + i;
    const float* from = present && row < end ? op.inputs(span, row, channel) : nullptr;
    x[i] = from != nullptr ? vector_at(from) : float4{};
  }
#pragma unroll
  for (int i = 0; i < rows; ++i) {
    if (first + i >= end) break;
    use(first + i, float4{dot(taps[0], {x[i].x, x[i + 1].x, x[i + 2].x, x[i + 3].x}),
                          dot(taps[1], {x[i].y, x[i + 1].y, x[i + 2].y, x[i + 3].y}),
                          dot(taps[2], {x[i].z, x[i + 1].z, x[i + 2].z, x[i + 3].z}),
                          dot(taps[3], {x[i].w, x[i + 1].w, x[i + 2].w, x[i + 3].w})});
  }
}

// Writes the rows' channels as the delta rule takes them, in F32 or F16.
template <class Element>
__global__ void __launch_bounds__(convolving_threads) mix_channels(Recurrence op, BatchView batch, Element* mixed) {
  const int vector = blockIdx.y;
  convolve_rows(op, batch, [&](int row, float4 sums) {
    float4 x = each(sums, silu);
    if (vector < 2 * op.key_heads) x = x * (op.vector_length(vector) * rsqrtf(warp_sum(dot(x, x)) + l2_epsilon));
    if (4 * lane_index() >= op.vector_size(vector)) return;
    Element* to = mixed + int64_t{row} * op.channels() + op.vector_channel(vector) + 4 * lane_index();
    if constexpr (std::is_same_v<Element, float>) {
      vector_at(to) = x;
    } else {
      *reinterpret_cast<uint2*>(to) = {make_pair(x.x, x.y), make_pair(x.z, x.w)};
    }
  });
}

// A matrix [key, value], padded with zeros. A warp holds eight keys and a lane four values.
struct StateMatrix {
  static constexpr int threads = 512;

  float4 lines[8] = {};

  // The warp's part of a vector over the keys.
  static __device__ Eight keys_of(const float* vector, int size) {
    return load_whole_eight(vector, 8 * warp_index(), size);
  }

  __device__ __forceinline__ void load(const Recurrence& op, const float* state, int head) {
    if (state == nullptr || 8 * warp_index() >= op.key_size) return;
    const float* from = state + op.matrix_at(head) + 8 * warp_index() * op.value_size;
#pragma unroll
    for (int i = 0; i < 8; ++i) lines[i] = lane_vector(from + i * op.value_size, op.value_size);
  }

  __device__ __forceinline__ void store(const Recurrence& op, float* state, int head) const {
    if (8 * warp_index() >= op.key_size) return;
    float* to = state + op.matrix_at(head) + 8 * warp_index() * op.value_size;
#pragma unroll
    for (int i = 0; i < 8; ++i) set_lane_vector(to + i * op.value_size, op.value_size, lines[i]);
  }

  // matrix = fade * matrix + keys * transpose(values)
  __device__ __forceinline__ void update(float fade, Eight keys, float4 values) {
#pragma unroll
    for (int i = 0; i < 8; ++i) lines[i] = add_scaled(lines[i] * fade, values, keys[i]);
  }

  // transpose(matrix) times each of the vectors over the keys, by the whole block. The results lie in shared memory.
  template <int count>
  __device__ __forceinline__ const float* recall(const float* const (&vectors)[count], int size) const {
    __shared__ __align__(16) float parts[threads / 32][count * most_vector_size];
    __shared__ __align__(16) float totals[count * most_vector_size];
#pragma unroll
    for (int index = 0; index < count; ++index) {
      Eight keys = keys_of(vectors[index], size);
      float4 part{};
#pragma unroll
      for (int i = 0; i < 8; ++i) part = add_scaled(part, lines[i], keys[i]);
      set_lane_vector(parts[warp_index()] + index * most_vector_size, most_vector_size, part);
    }
    __syncthreads();
    if (threadIdx.x < count * most_vector_size) {
      float total = 0;
#pragma unroll
      for (const auto& part : parts) total += part[threadIdx.x];
      totals[threadIdx.x] = total;
    }
    __syncthreads();
    return totals;
  }

  // matrix * values. Lane i below 8 gets the warp's key i.
  __device__ __forceinline__ float project(float4 values) const {
    float own = 0;
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const float sum = warp_sum(dot(lines[i], values));
      if (lane_index() == i) own = sum;
    }
    return own;
  }
};

// Writes the outs before their norm, and the matrices of the state.
void enqueue_chunks(const Recurrence& op, Run& run);

}  // namespace silt::cuda
