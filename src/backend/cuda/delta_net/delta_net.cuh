// What the Gated DeltaNet kernels share: the op's parameters, the convolution, and a state matrix held in registers.
#pragma once

#include "backend/cuda/runtime/math.cuh"
#include "backend/cuda/runtime/run.h"

namespace silt::cuda {

inline constexpr int max_vector_size = 128;
inline constexpr int past_inputs = DeltaNet::taps - 1;
inline constexpr float l2_epsilon = 1e-6F;

// A row's channels are vectors: a query for each key head, a key for each, and a value for each value head.
struct DeltaNetParams {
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
  __device__ float4 out_gate_derivative(float4 z) const {
    return sigmoid_gate ? each(z, sigmoid) * each(z * -1, sigmoid) : each(z, silu_derivative);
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
  __device__ float query_scale() const { return rsqrtf(static_cast<float>(key_size)); }
  __device__ float vector_scale(int vector) const { return vector < key_heads ? query_scale() : 1; }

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

inline DeltaNetParams describe_delta_net(const DeltaNet& op, const Run& run) {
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

inline constexpr int convolving_threads = 128;
inline constexpr int convolved_rows = 8;

inline LaunchShape convolving_shape(const DeltaNetParams& op, const Run& run) {
  constexpr int parts = RowTile::max_rows / convolved_rows;
  return {dim3(run.batch.row_tile_count * parts, ceil_div(op.vectors(), convolving_threads / 32)), convolving_threads};
}

__device__ inline int convolved_vector() { return blockIdx.y * (convolving_threads / 32) + warp_index(); }

// The grid is [part of a row tile, vectors], and a warp takes a vector. Calls use(row, the lane's sums before silu).
template <class Use>
__device__ __forceinline__ void convolve_rows(const DeltaNetParams& op, const BatchView& batch, Use use) {
  constexpr int rows = convolved_rows;
  constexpr int parts = RowTile::max_rows / rows;
  const RowTile tile = batch.row_tiles[blockIdx.x / parts];
  const int first = tile.first_row + blockIdx.x % parts * rows;
  const int end = tile.first_row + tile.rows;
  if (first >= end || convolved_vector() >= op.vectors()) return;
  const SpanData span = batch.spans[batch.rows[tile.first_row].span];
  const bool present = 4 * lane_index() < op.vector_size(convolved_vector());
  const int channel = op.vector_channel(convolved_vector()) + 4 * lane_index();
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

// Convolution, SiLU and L2 norm: writes q, k and v for the delta rule, in F32 or F16.
template <class Element>
__global__ void __launch_bounds__(convolving_threads) mix_channels(DeltaNetParams op, BatchView batch, Element* mixed) {
  const int vector = convolved_vector();
  convolve_rows(op, batch, [&](int row, float4 sums) {
    float4 x = each(sums, silu);
    if (vector < 2 * op.key_heads) x = x * (op.vector_scale(vector) * rsqrtf(warp_sum(dot(x, x)) + l2_epsilon));
    if (4 * lane_index() >= op.vector_size(vector)) return;
    Element* to = mixed + int64_t{row} * op.channels() + op.vector_channel(vector) + 4 * lane_index();
    if constexpr (std::is_same_v<Element, float>) {
      vector_at(to) = x;
    } else {
      *reinterpret_cast<uint2*>(to) = {pack_half2(x.x, x.y), pack_half2(x.z, x.w)};
    }
  });
}

// A vector of up to 128, padded with zeros, as eight neighbouring lanes share it.
struct LineVector {
  float4 parts[4] = {};

  static __device__ int element(int part) { return 32 * part + 4 * (lane_index() % 8); }

  LineVector() = default;
  __device__ __forceinline__ LineVector(const float* vector, int size) {
#pragma unroll
    for (int part = 0; part < 4; ++part) {
      if (element(part) < size) parts[part] = vector_at(vector + element(part));
    }
  }

  __device__ __forceinline__ void store(float* vector, int size) const {
#pragma unroll
    for (int part = 0; part < 4; ++part) {
      if (element(part) < size) vector_at(vector + element(part)) = parts[part];
    }
  }
};

// A matrix in the registers of the blocks along z, padded with zeros. Eight lanes hold two whole lines, so that a step
// needs no barrier. A line is a value's keys, as in the stored state, unless the matrix is transposed.
struct StateMatrix {
  static constexpr int threads = 512;

  LineVector lines[2];

  static __device__ int thread() { return blockIdx.z * blockDim.x + threadIdx.x; }
  static __device__ int first_line() { return thread() / 8 * 2; }

  // The thread's two elements of a vector that has one for each line.
  static __device__ float2 own(const float* vector, int size) {
    return first_line() < size ? *reinterpret_cast<const float2*>(vector + first_line()) : float2{};
  }

  static __device__ void set_own(float* vector, int size, float2 value) {
    if (lane_index() % 8 == 0 && first_line() < size) *reinterpret_cast<float2*>(vector + first_line()) = value;
  }

  __device__ __forceinline__ void load(const DeltaNetParams& op, const float* state, int head) {
    if (state == nullptr || first_line() >= op.value_size) return;
#pragma unroll
    for (int i = 0; i < 2; ++i) lines[i] = {state + op.matrix_at(head) + (first_line() + i) * op.key_size, op.key_size};
  }

  __device__ __forceinline__ void load_transposed(const DeltaNetParams& op, const float* state, int head) {
#pragma unroll
    for (int part = 0; part < 4; ++part) {
      if (state == nullptr || LineVector::element(part) >= op.value_size) break;
      const float* from = state + op.matrix_at(head) + LineVector::element(part) * op.key_size;
      float2 at[4];
#pragma unroll
      for (int i = 0; i < 4; ++i) at[i] = own(from + i * op.key_size, op.key_size);
      lines[0].parts[part] = {at[0].x, at[1].x, at[2].x, at[3].x};
      lines[1].parts[part] = {at[0].y, at[1].y, at[2].y, at[3].y};
    }
  }

  __device__ __forceinline__ void store(const DeltaNetParams& op, float* state, int head) const {
    if (state == nullptr || first_line() >= op.value_size) return;
#pragma unroll
    for (int i = 0; i < 2; ++i)
      lines[i].store(state + op.matrix_at(head) + (first_line() + i) * op.key_size, op.key_size);
  }

  // matrix = alpha * matrix + by_line * transpose(along)
  __device__ __forceinline__ void update(float alpha, float2 by_line, const LineVector& along) {
#pragma unroll
    for (int part = 0; part < 4; ++part) {
      lines[0].parts[part] = add_scaled(lines[0].parts[part] * alpha, along.parts[part], by_line.x);
      lines[1].parts[part] = add_scaled(lines[1].parts[part] * alpha, along.parts[part], by_line.y);
    }
  }

  __device__ __forceinline__ float2 times(const LineVector& along) const {
    const auto sum = [&](const LineVector& line) {
      return warp_sum<8>(dot(line.parts[1], along.parts[1], dot(line.parts[0], along.parts[0])) +
                         dot(line.parts[3], along.parts[3], dot(line.parts[2], along.parts[2])));
    };
    return {sum(lines[0]), sum(lines[1])};
  }
};

// Writes the outputs before their norm, and the state matrices.
void enqueue_chunks(const DeltaNetParams& op, Run& run);

}  // namespace silt::cuda
