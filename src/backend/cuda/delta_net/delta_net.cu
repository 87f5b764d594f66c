// The recurrent form of Gated DeltaNet in F32, for decode, and the epilogue of the chunked form.
#include "backend/cuda/delta_net/delta_net.cuh"

namespace silt::cuda {
namespace {

// A head's values are cut into parts. Each has a block of a cluster, or before sm_90 a quarter of one block.
constexpr int parts = 4;
constexpr int part_threads = StateMatrix::threads / parts;
constexpr int part_warps = part_threads / 32;
constexpr int part_values = max_vector_size / parts;
constexpr int round_rows = part_warps;
constexpr int finishing_threads = 256;
static_assert(part_threads == max_vector_size && part_values == 32);

#if __CUDA_ARCH__ >= 900
constexpr int block_parts = 1;
#else
constexpr int block_parts = parts;
#endif

// Narrower heads have too few terms to average out the chunked form's rounding to F16.
constexpr int min_chunked_size = 64;

// One channel's convolution.
class Channel {
 public:
  // Of an element of the vector that starts at channel `first`.
  __device__ void start(const DeltaNetParams& op, const SpanData& span, int first, int element, int size) {
    index_ = element < size ? first + element : -1;
    const float* past = index_ >= 0 ? span.state_in : nullptr;
    const auto input = [&](int i) { return past != nullptr ? past[op.window_at(i) + index_] : 0; };
    window_ = {input(0), input(1), input(2)};
    taps_ = index_ >= 0 ? vector_at(op.taps + index_ * DeltaNet::taps) : float4{};
  }

  // `row` is where a row of the op's inputs starts.
  __device__ float read(const float* row) const { return index_ >= 0 ? row[index_] : 0; }

  __device__ float convolve(float input) {
    const float sum = dot(taps_, {window_.x, window_.y, window_.z, input});
    window_ = {window_.y, window_.z, input};
    return silu(sum);
  }

  __device__ void save_window(const DeltaNetParams& op, float* state) const {
    if (index_ < 0 || state == nullptr) return;
    const float3 window = window_;
    float* to = state + op.window_at(0) + index_;
    to[0] = window.x;
    to[op.channels()] = window.y;
    to[2 * op.channels()] = window.z;
  }

 private:
  float4 taps_;
  float3 window_;
  int index_;  // -1 past the vector's end
};

// The shared memory through which a part's threads exchange the data of one round of rows.
struct Round {
  __align__(16) float vectors[round_rows][2][max_vector_size];  // the query and the key
  __align__(16) float squares[round_rows][2][part_warps];
  __align__(8) float values[round_rows][part_values];
  __align__(8) float outputs[round_rows][part_values];
  float2 gates[round_rows];  // alpha (the decay) and beta
  Channel value_channels[part_values];

  __device__ float inverse_norm(int row, int vector) const {
    const float4 sums = vector_at(squares[row][vector]);
    return rsqrtf((sums.x + sums.y) + (sums.z + sums.w) + l2_epsilon);
  }
};

// Each thread convolves an element of the query and of the key, and those of the part's first warp one of the value.
__device__ __forceinline__ void convolve_round(const DeltaNetParams& op, const SpanData& span, int done, int rows,
                                               Channel (&channels)[2], Round& round) {
  const int element = threadIdx.x % part_threads;
  const bool has_value = element < part_values;
  Channel& value = round.value_channels[lane_index()];
  float inputs[round_rows][3] = {};
#pragma unroll
  for (int row = 0; row < round_rows; ++row) {
    if (row >= rows) break;
    const float* from = op.qkv + int64_t{span.first_row + done + row} * op.channels();
    inputs[row][0] = channels[0].read(from);
    inputs[row][1] = channels[1].read(from);
    inputs[row][2] = has_value ? value.read(from) : 0;
  }
#pragma unroll
  for (int row = 0; row < round_rows; ++row) {
    if (row >= rows) break;
    if (has_value) round.values[row][element] = value.convolve(inputs[row][2]);
#pragma unroll
    for (int vector = 0; vector < 2; ++vector) {
      const float x = round.vectors[row][vector][element] = channels[vector].convolve(inputs[row][vector]);
      const float squares = warp_sum(__fmul_rn(x, x));
      if (lane_index() == 0) round.squares[row][vector][element / 32] = squares;
    }
    if (done + row + 1 != span.rollback_rows) continue;
    for (const Channel& channel : channels) channel.save_window(op, span.rollback_state);
    if (has_value) value.save_window(op, span.rollback_state);
  }
}

__device__ __forceinline__ void step_row(const DeltaNetParams& op, int row, StateMatrix& matrix, Round& round) {
  const int line = StateMatrix::first_line() % part_values;
  const auto [alpha, beta] = round.gates[row];
  const float k_factor = round.inverse_norm(row, 1);
  const LineVector key(round.vectors[row][1], max_vector_size);
  const float2 value = *reinterpret_cast<const float2*>(round.values[row] + line);
  matrix.update(alpha, add_scaled(value, matrix.times(key), -alpha * k_factor) * (beta * k_factor), key);
  __syncwarp();  // keeps the query out of the registers until the key has left them
  const float2 out =
      matrix.times({round.vectors[row][0], max_vector_size}) * (op.query_scale() * round.inverse_norm(row, 0));
  if (lane_index() % 8 == 0) *reinterpret_cast<float2*>(round.outputs[row] + line) = out;
}

// A block asks for the next span's state, so that the memory keeps busy while blocks compute.
__device__ void prefetch_part(const DeltaNetParams& op, const float* state, int head, int part) {
  if (state == nullptr) return;
  const int lines = min(part_values, op.value_size - part * part_values);
  prefetch(state + op.matrix_at(head) + part * part_values * op.key_size,
           lines * op.key_size * static_cast<int>(sizeof(float)));
}

// The grid is [value head, span, parts]. Blocks load their state while the projection before this kernel still runs
// (PDL). All parts of a group's heads share the conv state of their query and key, which its last reader updates. Each
// warp of a part gates one row of a round, the last warp the first row.
__global__ void __launch_bounds__(block_parts* part_threads, block_parts == 1 ? 5 : 1)
    recurrent_delta_rule(DeltaNetParams op, const SpanData* spans, uint32_t* readers) {
  __shared__ Round rounds[block_parts];
  __shared__ __align__(16) float out_squares[2][round_rows][parts];  // for even and odd rounds
  __shared__ uint64_t cluster_barriers[2];
  __shared__ SpanData span;
  release_next_kernel();
  const int head = blockIdx.x;
  const int part = StateMatrix::thread() / part_threads;
  const int element = threadIdx.x % part_threads;
  const int value = part * part_values + lane_index();
  const int own_row = part_warps - 1 - element / 32;
  Round& round = rounds[part % block_parts];
  StateMatrix matrix;
  Channel channels[2];
  {
    const SpanData own = spans[blockIdx.y];
    if (own.rows == 0) return await_inputs();
    if (threadIdx.x < 2) mbarrier_init(cluster_barriers + threadIdx.x, 1);
    cluster_arrive();
    matrix.load(op, own.state_in, head);
    channels[0].start(op, own, op.query_channel(head), element, op.key_size);
    channels[1].start(op, own, op.key_channel(head), element, op.key_size);
    if (element < part_values)
      round.value_channels[element].start(op, own, op.value_channel(head), value, op.value_size);
    if (threadIdx.x == 0) span = own;
    if (element == 32 && blockIdx.y + 1 < gridDim.y) prefetch_part(op, spans[blockIdx.y + 1].state_in, head, part);
  }
  const float scale = value < op.value_size ? op.norm_scale[value] : 0;
  const float decay = op.decay[head];
  const float dt_bias = op.dt_bias[head];
  const uint32_t last_reader = op.value_heads / op.key_heads * parts - 1;
  readers += (blockIdx.y * op.key_heads + op.key_head(head)) * part_warps + element / 32;
  cluster_wait();
  await_inputs();

  uint32_t earlier_readers = 0;
  for (int done = 0; done < span.rows; done += round_rows) {
    const int rows = min(round_rows, span.rows - done);
    const int64_t own_at = op.gate_at(span.first_row + done + min(own_row, rows - 1), head);
    const float a = op.a[own_at];
    const float b = op.b[own_at];
    const float z = value < op.value_size ? op.z[own_at * op.value_size + value] : 0;
    convolve_round(op, span, done, rows, channels, round);
    if (done == 0 && lane_index() == 0) earlier_readers = atomicInc(readers, last_reader);
    if (own_row < rows && lane_index() == 0) round.gates[own_row] = {__expf(decay * softplus(a + dt_bias)), sigmoid(b)};
    __syncthreads();
#pragma unroll 1
    for (int row = 0; row < rows; ++row) {
      step_row(op, row, matrix, round);
      if (done + row + 1 == span.rollback_rows) matrix.store(op, span.rollback_state, head);
    }
    __syncthreads();
    const float out = own_row < rows ? round.outputs[own_row][lane_index()] : 0;
    const int round_index = done / round_rows;
    float* squares = out_squares[round_index % 2][own_row];
    cluster_broadcast<parts / block_parts>(squares + part, warp_sum(__fmul_rn(out, out)),
                                           cluster_barriers + round_index % 2);
    if (done + rows == span.rows) matrix.store(op, span.state_out, head);
    const float gated = out * scale * (op.sigmoid_gate ? sigmoid(z) : silu(z));
    cluster_receive(cluster_barriers + round_index % 2, round_index / 2 % 2, sizeof out_squares[0]);
    if (own_row >= rows || value >= op.value_size) continue;
    const float4 sums = vector_at(squares);
    op.out[own_at * op.value_size + value] =
        gated * inverse_rms((sums.x + sums.y) + (sums.z + sums.w), op.value_size, op.epsilon);
  }
  if (element < part_values) round.value_channels[element].save_window(op, span.state_out);
  if (__shfl_sync(all_lanes, earlier_readers, 0) != last_reader) return;
  for (const Channel& channel : channels) channel.save_window(op, span.state_out);
}

// A warp takes a value head of a row.
__device__ void gated_norm(const DeltaNetParams& op, int first_row, int end_row) {
  const float4 scale = lane_vector(op.norm_scale, op.value_size);
  await_inputs();
  const int64_t index = op.gate_at(first_row, 0) + blockIdx.x * (finishing_threads / 32) + warp_index();
  if (index >= op.gate_at(end_row, 0)) return;
  float* out = op.out + index * op.value_size;
  const float4 o = lane_vector(out, op.value_size);
  const float4 z = lane_vector(op.z + index * op.value_size, op.value_size);
  const float factor = inverse_rms(warp_sum(dot(o, o)), op.value_size, op.epsilon);
  set_lane_vector(out, op.value_size, o * scale * op.out_gate(z) * factor);
}

// A thread takes four channels of a span.
__device__ void save_conv_window(const DeltaNetParams& op, const SpanData& span, int channel) {
  await_inputs();
  if (span.state_out == nullptr || channel >= op.channels()) return;
  float4 inputs[past_inputs];
#pragma unroll
  for (int i = 0; i < past_inputs; ++i) {
    const float* input = op.inputs(span, span.first_row + span.rows - past_inputs + i, channel);
    inputs[i] = input != nullptr ? vector_at(input) : float4{};
  }
#pragma unroll
  for (int i = 0; i < past_inputs; ++i) vector_at(span.state_out + op.window_at(i) + channel) = inputs[i];
}

__global__ void __launch_bounds__(finishing_threads)
    finish_rows(DeltaNetParams op, BatchView batch, int gating_blocks, int span_blocks) {
  release_next_kernel();
  const int block = static_cast<int>(blockIdx.x) - gating_blocks;
  if (block < 0) return gated_norm(op, batch.decode_rows, batch.row_count);
  const SpanData span = batch.spans[batch.decode_spans + block / span_blocks];
  save_conv_window(op, span, 4 * (block % span_blocks * finishing_threads + threadIdx.x));
}

}  // namespace

void enqueue(const DeltaNet& op, Run& run) {
  const DeltaNetParams recurrence = describe_delta_net(op, run);
  const BatchView& batch = run.batch;
  const bool has_chunks = batch.prefill_rows() > 0 && std::min(op.key_size, op.value_size) >= min_chunked_size;
  auto* readers = run.counters.take<uint32_t>(int64_t{has_chunks ? batch.decode_rows : batch.row_count} * op.key_heads *
                                              part_warps);
  const int blocks = run.device.runs_sm_90_code() ? parts : 1;
  const LaunchShape shape{.blocks = dim3(op.value_heads, has_chunks ? batch.decode_spans : batch.span_count, blocks),
                          .threads = StateMatrix::threads / blocks,
                          .clustered = blocks > 1};
  run.launch(recurrent_delta_rule, shape, recurrence, batch.spans, readers);
  if (!has_chunks) return;
  enqueue_chunks(recurrence, run);
  const int gating_blocks = ceil_div(batch.prefill_rows() * op.value_heads, finishing_threads / 32);
  const int span_blocks = ceil_div(op.channels(), 4 * finishing_threads);
  run.launch(finish_rows, {dim3(gating_blocks + batch.prefill_spans() * span_blocks), finishing_threads}, recurrence,
             batch, gating_blocks, span_blocks);
}

}  // namespace silt::cuda
