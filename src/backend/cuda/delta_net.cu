// DeltaNet row after row in F32, as decode runs it, and the last step of both forms.
#include "backend/cuda/delta_net.cuh"

namespace silt::cuda {
namespace {

constexpr int threads = most_vector_size;
constexpr int warps = threads / 32;
constexpr int block_values = 32;
constexpr int value_lanes = block_values / 4;
constexpr int finishing_threads = 256;

// Narrower heads have too few terms to average out the chunked form's rounding to F16.
constexpr int least_chunked_size = 64;

// One channel's convolution.
class Channel {
 public:
  __device__ Channel(const Recurrence& op, const SpanData& span, int index, bool present)
      : index_(present ? index : -1) {
    if (!present) return;
    taps_ = vector_at(op.taps + index * DeltaNet::taps);
    if (const float* past = span.state_in; past != nullptr) {
      window_ = {past[op.window_at(0) + index], past[op.window_at(1) + index], past[op.window_at(2) + index], 0};
    }
  }

  __device__ void read(const float* row) { window_.w = index_ >= 0 ? row[index_] : 0; }

  __device__ float advance() {
    const float sum = dot(taps_, window_);
    window_ = {window_.y, window_.z, window_.w, 0};
    return silu(sum);
  }

 private:
  int index_;
  float4 taps_{};
  float4 window_{};  // the last inputs, and then the new one
};

// What the warps tell each other about a row.
struct Exchange {
  float4 by_key[warps][value_lanes];  // transpose(state) * key
  float4 by_query[warps][value_lanes];
  float4 products[warps];  // q . q, k . k, q . k
  float values[block_values];
  float fade;
  float beta;
};

// Over the lanes that hold the same values.
__device__ float4 sum_over_keys(float4 part) {
  return each(part, [](float x) {
    for (int distance = value_lanes; distance < 32; distance *= 2) x += __shfl_xor_sync(all_lanes, x, distance);
    return x;
  });
}

// Blocks are [32 values, value head, span]; a thread has eight keys by four values of the state, which it fetches while
// the projection before this kernel still runs. Writes the outs before their norm.
__global__ void __launch_bounds__(threads, 8) step_rows(Recurrence op, const SpanData* spans) {
  __shared__ float4 lines[8][threads];
  __shared__ __align__(16) float queries[most_vector_size];
  __shared__ __align__(16) float keys[most_vector_size];
  __shared__ Exchange exchanges[2];  // rows take turns
  const SpanData span = spans[blockIdx.z];
  if (span.rows == 0) return await_inputs();
  const int head = blockIdx.y;
  const int thread = threadIdx.x;
  const int first_key = thread / value_lanes * 8;
  const int own = thread % value_lanes;
  const int first_value = blockIdx.x * block_values + 4 * own;
  const bool present = first_key < op.key_size && first_value < op.value_size;
  const int64_t first_line = op.matrix_at(head) + first_key * op.value_size + first_value;
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    const bool stored = present && span.state_in != nullptr;
    start_copy(&lines[i][thread], stored ? span.state_in + first_line + i * op.value_size : op.taps, stored);
  }
  const int value_index = blockIdx.x * block_values + thread;
  Channel query(op, span, op.query_channel(head) + thread, thread < op.key_size);
  Channel key(op, span, op.key_channel(head) + thread, thread < op.key_size);
  Channel value(op, span, op.value_channel(head) + value_index, thread < block_values && value_index < op.value_size);
  const float decay = op.decay[head];
  const float dt_bias = op.dt_bias[head];
  await_inputs();
  release_next_kernel();

  const int end = span.first_row + span.rows;
  for (int row = span.first_row; row < end; ++row) {
    Exchange& exchange = exchanges[row % 2];
    const float* inputs = op.qkv + int64_t{row} * op.channels();
    query.read(inputs);
    key.read(inputs);
    value.read(inputs);
    const float gate = (warp_index() == 1 ? op.a : op.b)[op.gate_at(row, head)];
    const float q = query.advance();
    const float k = key.advance();
    __syncwarp();
    queries[thread] = q;
    keys[thread] = k;
    await_copies();
    __syncwarp();

    Eight own_queries = load_whole_eight(queries, first_key, most_vector_size);
    Eight own_keys = load_whole_eight(keys, first_key, most_vector_size);
    float4 by_key{};
    float4 by_query{};
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      by_key = add_scaled(by_key, lines[i][thread], own_keys[i]);
      by_query = add_scaled(by_query, lines[i][thread], own_queries[i]);
    }
    by_key = sum_over_keys(by_key);
    by_query = sum_over_keys(by_query);
    float4 products =
        sum_over_keys({dot(own_queries, own_queries), dot(own_keys, own_keys), dot(own_queries, own_keys)});
    if (lane_index() < value_lanes) {
      exchange.by_key[warp_index()][own] = by_key;
      exchange.by_query[warp_index()][own] = by_query;
    }
    if (lane_index() == 0) exchange.products[warp_index()] = products;
    if (thread < block_values) exchange.values[thread] = value.advance();
    if (thread == 32) exchange.fade = __expf(decay * softplus(gate + dt_bias));
    if (thread == 64) exchange.beta = sigmoid(gate);
    __syncthreads();

    by_key = by_query = products = {};
#pragma unroll
    for (int warp = 0; warp < warps; ++warp) {
      by_key = by_key + exchange.by_key[warp][own];
      by_query = by_query + exchange.by_query[warp][own];
      products = products + exchange.products[warp];
    }
    const float fade = exchange.fade;
    const float k_factor = rsqrtf(products.y + l2_epsilon);
    const float4 written =
        add_scaled(vector_at(exchange.values + 4 * own), by_key, -fade * k_factor) * (exchange.beta * k_factor);
    if (thread < value_lanes && present) {
      vector_at(op.out + op.out_at(row, head) + first_value) =
          add_scaled(by_query * fade, written, products.z) * (op.query_length() * rsqrtf(products.x + l2_epsilon));
    }
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const float4 line = add_scaled(lines[i][thread] * fade, written, own_keys[i]);
      if (row + 1 < end) {
        lines[i][thread] = line;
      } else if (present && span.state_out != nullptr) {
        vector_at(span.state_out + first_line + i * op.value_size) = line;
      }
    }
  }
}

// A warp takes a value head of a row.
__device__ void gate_outs(const Recurrence& op, int count) {
  const float4 scale = lane_vector(op.norm_scale, op.value_size);
  await_inputs();
  const int64_t index = blockIdx.x * (finishing_threads / 32) + warp_index();
  if (index >= count) return;
  float* out = op.out + index * op.value_size;
  const float4 o = lane_vector(out, op.value_size);
  const float4 z = lane_vector(op.z + index * op.value_size, op.value_size);
  const float factor = inverse_rms(warp_sum(dot(o, o)), op.value_size, op.epsilon);
  set_lane_vector(out, op.value_size, o * scale * op.out_gate(z) * factor);
}

// A thread takes four channels of a span.
__device__ void keep_window(const Recurrence& op, const SpanData& span, int channel) {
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
    finish_rows(Recurrence op, const SpanData* spans, int row_heads, int gating_blocks, int span_blocks) {
  release_next_kernel();
  const int block = static_cast<int>(blockIdx.x) - gating_blocks;
  if (block < 0) return gate_outs(op, row_heads);
  const SpanData span = spans[block / span_blocks];
  keep_window(op, span, 4 * (block % span_blocks * finishing_threads + threadIdx.x));
}

}  // namespace

void enqueue(const DeltaNet& op, Run& run) {
  const Recurrence recurrence = describe_recurrence(op, run);
  const BatchView& batch = run.batch;
  if (batch.role == Role::prefill && std::min(op.key_size, op.value_size) >= least_chunked_size) {
    enqueue_chunks(recurrence, run);
  } else {
    const dim3 blocks(ceil_div(op.value_size, block_values), op.value_heads, batch.span_count);
    run.launch(step_rows, {blocks, threads}, recurrence, batch.spans);
  }
  const int row_heads = batch.row_count * op.value_heads;
  const int gating_blocks = ceil_div(row_heads, finishing_threads / 32);
  const int span_blocks = ceil_div(op.channels(), 4 * finishing_threads);
  run.launch(finish_rows, {dim3(gating_blocks + batch.span_count * span_blocks), finishing_threads}, recurrence,
             batch.spans, row_heads, gating_blocks, span_blocks);
}

}  // namespace silt::cuda
